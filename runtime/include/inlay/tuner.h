// Choosing a kernel's constants and launch options by trying them.
#pragma once

#include <inlay/exit_safe.h>
#include <inlay/stream.h>

#include <functional>
#include <initializer_list>
#include <memory>
#include <string>
#include <type_traits>
#include <vector>

namespace inlay {

/// One part of a tuning key: an integer or an enumerator, such as an extent or a dtype.
struct KeyPart {
  template <class T>
    requires std::is_integral_v<T> || std::is_enum_v<T>
  KeyPart(T part) : word(static_cast<int64_t>(part)) {}

  int64_t word;
};
using TuningKey = std::initializer_list<KeyPart>;

namespace runtime {
class Winners;
std::shared_ptr<Winners> make_winners(std::string name, size_t candidates);
size_t find_winner(Winners& winners, const Stream& stream, TuningKey key, const std::function<void(size_t)>& launch);
}  // namespace runtime

/// Finds the fastest of some candidates, once for each key and model of device, and keeps it in the disk cache.
///
///     struct Tiles { int rows, columns, warps; };
///     const Tuner<Tiles> tuner("matmul", {{64, 64, 4}, {128, 128, 4}, {128, 256, 8}});
///
///     tuner(c.device(), {m, n, k, c.dtype()}, [&](const Tiles& tiles) {
///       matmul({.grid = {cdiv(m, tiles.rows), cdiv(n, tiles.columns)}, .warps = tiles.warps},
///              a, b, c, tiles.rows, tiles.columns);
///     });
///
/// For a new key, the tuner first makes a dry run of `launch` with each candidate, in which kernels are recorded and
/// not run, so `launch` must not depend on their results. The kernels then compile in parallel and are timed. A
/// candidate that throws is skipped. Every tensor that the trials wrote is restored, so the work takes effect once.
template <class Candidate>
class Tuner {
 public:
  Tuner(std::string name, std::vector<Candidate> candidates)
      : state_(std::shared_ptr<const State>(
            new State{runtime::make_winners(std::move(name), candidates.size()), std::move(candidates)})) {}

  /// Calls `launch` with the fastest candidate, and returns that candidate. The work must go into `stream`.
  Candidate operator()(const Stream& stream, TuningKey key, const auto& launch) const {
    const State& state = state_.get<State>();
    const size_t winner =
        runtime::find_winner(*state.winners, stream, key, [&](size_t i) { launch(state.candidates[i]); });
    launch(state.candidates[winner]);
    return state.candidates[winner];
  }

  /// The same for work in the device's default stream.
  Candidate operator()(Device device, TuningKey key, const auto& launch) const {
    return (*this)(Stream::default_of(device), key, launch);
  }

 private:
  struct State {
    std::shared_ptr<runtime::Winners> winners;
    std::vector<Candidate> candidates;
  };

  runtime::ExitSafe state_;
};

}  // namespace inlay

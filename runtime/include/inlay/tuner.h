// Choosing a kernel's constants and launch options by trying them.
#pragma once

#include <inlay/stream.h>

#include <functional>
#include <initializer_list>
#include <memory>
#include <string>
#include <type_traits>
#include <vector>

namespace inlay {

/// An integer or an enumerator, such as an extent or a dtype.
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
/// For a new key, `launch` is first called with each candidate while kernels are only noted, so it must not read their
/// results. Those compile in parallel, and a candidate that throws is skipped. Then the rest are timed. Whatever tensor
/// they wrote is restored, so in all, the work takes effect once.
template <class Candidate>
class Tuner {
 public:
  Tuner(std::string name, std::vector<Candidate> candidates)
      : candidates_(std::move(candidates)), winners_(runtime::make_winners(std::move(name), candidates_.size())) {}

  /// Calls `launch` with the winner, and gives that. The work must go into `stream`.
  Candidate operator()(const Stream& stream, TuningKey key, const auto& launch) const {
    const size_t winner = runtime::find_winner(*winners_, stream, key, [&](size_t i) { launch(candidates_[i]); });
    launch(candidates_[winner]);
    return candidates_[winner];
  }

  /// The same for work in the device's default stream.
  Candidate operator()(Device device, TuningKey key, const auto& launch) const {
    return (*this)(Stream::default_of(device), key, launch);
  }

 private:
  std::vector<Candidate> candidates_;
  std::shared_ptr<runtime::Winners> winners_;
};

}  // namespace inlay

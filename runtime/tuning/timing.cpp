// Times runs between events, with the cache overwritten before each.
#include <inlay/error.h>
#include <inlay/tensor.h>
#include <inlay/timing.h>

#include <algorithm>
#include <chrono>

#include "driver.h"

namespace inlay {
namespace {

/// So many runs are in the stream at once, which keeps a GPU from waiting for the host.
constexpr size_t largest_batch = 32;

double quantile(const std::vector<double>& sorted, double share) {
  const double place = share * static_cast<double>(sorted.size() - 1);
  const auto below = static_cast<size_t>(place);
  const double above = sorted[std::min(below + 1, sorted.size() - 1)];
  return sorted[below] + (place - static_cast<double>(below)) * (above - sorted[below]);
}

}  // namespace

Timing measure(const std::function<void()>& work, const TimingOptions& options) {
  const Stream& stream = options.stream;
  if (stream.capturing()) throw Error("measure: a stream cannot be timed while it is captured into a graph");
  if (options.least_runs < 1)
    throw Error("measure: least_runs must be positive, not " + std::to_string(options.least_runs));
  const int64_t filler_bytes = options.flushes ? 2 * stream.device().driver().facts.cache_bytes : 0;
  const Tensor filler = Tensor::empty({filler_bytes / size_of(u32)}, u32, stream.device(), stream);

  std::vector<double> times;
  auto run_batch = [&](size_t runs) {
    std::vector<std::pair<Event, Event>> events;
    while (events.size() < runs) {
      if (options.prepare) options.prepare();
      filler.fill(0, stream);
      const Event start = stream.record();
      work();
      events.emplace_back(start, stream.record());
    }
    for (const auto& [start, end] : events) times.push_back(end.seconds_since(start));
  };
  run_batch(1);
  times.clear();

  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  run_batch(options.least_runs);
  while (true) {
    const double spent = std::chrono::duration<double>(Clock::now() - start).count();
    const double fitting = (options.seconds - spent) / spent * static_cast<double>(times.size());
    if (!(fitting >= 1)) break;
    run_batch(static_cast<size_t>(std::min<double>(fitting, largest_batch)));
  }

  std::ranges::sort(times);
  return {quantile(times, 0.5), quantile(times, 0.75) - quantile(times, 0.25), times[0],
          static_cast<int>(times.size())};
}

}  // namespace inlay

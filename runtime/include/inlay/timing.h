// Timing work on a device.
#pragma once

#include <inlay/stream.h>

#include <functional>

namespace inlay {

/// In seconds, by the device's clock.
struct Timing {
  double median = 0;
  double spread = 0;  ///< From the first quartile to the third.
  double fastest = 0;
  int runs = 0;
};

struct TimingOptions {
  Stream stream = {};    ///< The one that the work goes into.
  double seconds = 0.1;  ///< About how long to go on for.
  int least_runs = 5;
  bool flushes = true;                 ///< Whether each run finds none of its data in the device's last cache.
  std::function<void()> prepare = {};  ///< Comes before each run, and is not timed.
};

/// Runs `work` once untimed, which compiles it, and then again and again.
///
///     Timing timing = measure([&] { softmax({.grid = {rows}}, x, y, width); });
Timing measure(const std::function<void()>& work, const TimingOptions& options = {});

}  // namespace inlay

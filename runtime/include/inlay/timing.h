// Timing work on a device.
#pragma once

#include <inlay/stream.h>

#include <functional>

namespace inlay {

/// The result of `measure`, in seconds by the device's clock.
struct Timing {
  double median = 0;
  double spread = 0;  ///< From the first quartile to the third.
  double fastest = 0;
  int runs = 0;
};

struct TimingOptions {
  Stream stream = {};    ///< The stream that the work goes into.
  double seconds = 0.1;  ///< About how long to go on for.
  int least_runs = 5;
  bool flushes = true;                 ///< Whether the device's last-level cache is flushed before each run.
  std::function<void()> prepare = {};  ///< Comes before each run, and is not timed.
};

/// Times `work` on the device over many runs. A first run, which compiles its kernels, is not counted.
///
///     Timing timing = measure([&] { softmax({.grid = {rows}}, x, y, width); });
Timing measure(const std::function<void()>& work, const TimingOptions& options = {});

}  // namespace inlay

// The host's side of `print` and `check`. inlay/trace.h says what kernels write.
#pragma once

#include <inlay/trace.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <span>
#include <vector>

namespace inlay::runtime {

class Driver;
class Queue;

/// A device has one. It has no memory, and costs a synchronization nothing, until a kernel has reports.
class PrintBuffers {
 public:
  explicit PrintBuffers(Driver& driver) : driver_(driver) {}

  /// Numbers a specialization's reports, and gives its further arguments.
  std::vector<uint64_t> enter(const std::vector<Report>& reports);

  /// To be held while such a kernel is launched.
  [[nodiscard]] std::shared_lock<std::shared_mutex> keep_open() { return std::shared_lock(mutex_); }

  /// Follows a user's synchronization: prints the lines, throws if a check has failed, and leaves the print buffer
  /// empty.
  void deliver();

 private:
  std::vector<int64_t> read(int64_t first, int64_t count);
  void clear(int64_t* memory);
  std::string lines_of(std::span<const int64_t> words) const;

  Driver& driver_;
  std::shared_mutex mutex_;
  std::atomic<int64_t*> memory_ = nullptr;
  std::shared_ptr<Queue> queue_;  // Its own, so that a look at the print buffer waits for no stream.
  std::vector<Report> reports_;   // Report 1 is the first.
};

}  // namespace inlay::runtime

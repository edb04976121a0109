// The threads that help a CPU launch.
#pragma once

namespace inlay::runtime {

/// Work that any number of threads can join, and that each leaves when nothing is left to start.
class SharedWork {
 public:
  /// `thread` is 0 for the caller of `run_shared`. A helper keeps its number for life.
  virtual void join(int thread) noexcept = 0;

 protected:
  ~SharedWork() = default;
};

/// Joins `work` on this thread and on up to `helpers` others, and returns when all have left it. Several threads may
/// do this at once, and so may the child of a fork.
void run_shared(SharedWork& work, int helpers);

}  // namespace inlay::runtime

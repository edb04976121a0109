// Lets a process fork while other threads are inside the runtime.
//
// The child has only the forking thread, so a lock that another thread held would stay locked, and whatever that thread
// was changing, down to LLVM's globals, would stay half changed. `fork` therefore waits until no other thread is in
// such a section.
#pragma once

#include <mutex>

namespace inlay::runtime {

/// Marks such a section. They may nest.
class ForkGuard {
 public:
  ForkGuard() { enter(); }
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard() { leave(); }

  static void enter();
  static void leave();
};

/// A mutex that no forked child finds locked.
template <class Plain>
class ForkSafe {
 public:
  void lock() {
    ForkGuard::enter();
    mutex_.lock();
  }
  void unlock() {
    mutex_.unlock();
    ForkGuard::leave();
  }

 private:
  Plain mutex_;
};

using Mutex = ForkSafe<std::mutex>;

}  // namespace inlay::runtime

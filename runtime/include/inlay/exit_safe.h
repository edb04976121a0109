// Keeps global kernels and tuners usable while the process exits. Programs use this only through those.
#pragma once

#include <atomic>
#include <memory>
#include <utility>

namespace inlay::runtime {

/// A shared pointer that does not let go if it has static storage and is destroyed by `exit`, when other threads and
/// later destructors may still use it. It does let go when its scope ends, or its plugin is unloaded.
class ExitSafe {
 public:
  explicit ExitSafe(std::shared_ptr<const void> object) : object_(std::move(object)) {}
  ExitSafe(const ExitSafe& other) noexcept : object_(other.object_) {}
  ExitSafe& operator=(const ExitSafe& other) noexcept {
    if (this != &other) object_ = other.object_;
    return *this;
  }
  ~ExitSafe();

  template <class T>
  const T& get() const {
    if (!is_used_.load(std::memory_order_relaxed)) watch_for_exit();
    return *static_cast<const T*>(object_.get());
  }

 private:
  void watch_for_exit() const;

  union {
    std::shared_ptr<const void> object_;
  };
  mutable std::atomic<bool> is_used_ = false;
};

}  // namespace inlay::runtime

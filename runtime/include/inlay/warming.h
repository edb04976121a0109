// Compiling kernels before they are needed.
#pragma once

#include <functional>
#include <memory>

namespace inlay {

/// Compiles kernels, or loads them from a cache, on other threads. A launch that comes meanwhile waits only for its own
/// kernel.
///
///     Warming warming([&] { for (int width : {768, 1024, 4096}) softmax({.grid = {1}}, x, y, width); });
///     read_the_model();
///     warming.wait();
class Warming {
 public:
  /// Makes a dry run of `work`: its kernels are recorded and not run, and its fills and copies are undone.
  explicit Warming(const std::function<void()>& work);
  Warming(Warming&&) noexcept;
  Warming& operator=(Warming&&) noexcept;

  /// Waits for the compilations that have started, and cancels the others.
  ~Warming();

  bool done() const;

  /// Waits for all the kernels, and throws the first error, if there was one. That kernel's launch throws it too.
  void wait() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace inlay

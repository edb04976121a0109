// Compiling kernels before they are needed.
#pragma once

#include <functional>
#include <memory>

namespace inlay {

/// Kernels that are being compiled, or fetched from a cache, on other threads. One that is launched meanwhile waits
/// for itself alone.
///
///     Warming warming([&] { for (int width : {768, 1024, 4096}) softmax({.grid = {1}}, x, y, width); });
///     read_the_model();
///     warming.wait();
class Warming {
 public:
  /// Calls `work`, whose launches are only noted and whose other writes to tensors are undone.
  explicit Warming(const std::function<void()>& work);
  Warming(Warming&&) noexcept;
  Warming& operator=(Warming&&) noexcept;

  /// Waits for the kernels that have been begun, and drops the others.
  ~Warming();

  bool done() const;

  /// Throws the first error, if there was one. That kernel's launch throws it too.
  void wait() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace inlay

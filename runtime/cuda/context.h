// The state of a thread that CUDA's calls depend on.
#pragma once

#include <atomic>

#include "cuda/api.h"

namespace inlay::runtime::cuda {

/// A GPU's primary context, which is the one that the CUDA runtime and PyTorch use. It is made on first use.
class Context {
 public:
  explicit Context(int device) : device_(device) {}

  CUctx_st* handle() {
    CUctx_st* handle = handle_.load(std::memory_order_acquire);
    if (handle) return handle;
    check(api.retain_primary_context(&handle, device_), "make a context");  // Threads that race get the same one.
    handle_.store(handle, std::memory_order_release);
    return handle;
  }

 private:
  int device_;
  std::atomic<CUctx_st*> handle_ = nullptr;
};

/// Makes a context current. Afterwards the thread has the one it had; if it had none it keeps this one, which makes
/// its next call cheaper.
class CurrentContext {
 public:
  explicit CurrentContext(Context& context) {
    CUctx_st *wanted = context.handle(), *current = nullptr;
    check(api.current_context(&current), "tell the current context");
    if (current == wanted) return;
    check(api.set_context(wanted), "make a context current");
    previous_ = current;
  }
  CurrentContext(const CurrentContext&) = delete;
  CurrentContext& operator=(const CurrentContext&) = delete;
  ~CurrentContext() {
    if (previous_) api.set_context(previous_);
  }

 private:
  CUctx_st* previous_ = nullptr;
};

/// Also allows calls that a graph capture would otherwise refuse, and be spoilt by, because no replay will repeat
/// them: allocating, loading code, and waiting for work outside the capture.
class OutsideCapture {
 public:
  explicit OutsideCapture(Context& context) : current_(context) {
    check(api.exchange_capture_mode(&mode_), "relax the capture mode");
  }
  OutsideCapture(const OutsideCapture&) = delete;
  OutsideCapture& operator=(const OutsideCapture&) = delete;
  ~OutsideCapture() { api.exchange_capture_mode(&mode_); }

 private:
  CurrentContext current_;
  CaptureMode mode_ = CaptureMode::relaxed;
};

}  // namespace inlay::runtime::cuda

// The CPU device in checked mode.
#pragma once

#include <map>

#include "cpu/cpu_driver.h"
#include "support/fork.h"

namespace inlay::runtime {

/// Knows where tensors are, so that a pointer which is made from a number can be judged.
class CheckedDriver final : public CpuDriver {
 public:
  explicit CheckedDriver(Checks checks);

  void* allocate(size_t bytes, Memory memory) override;
  void free(void* address, Memory memory) override;
  void note_tensor(const Tensor& tensor) override;
  std::unique_ptr<Module> load(const std::string& binary, const Plan& plan) override;

  struct Span {
    uintptr_t begin = 0, end = 0;
  };

  /// The living or borrowed tensors around an address. Empty if there are none.
  Span span_at(uintptr_t address);

 private:
  using Spans = std::map<uintptr_t, uintptr_t>;  // From begin to end; they do not overlap.

  /// Removes the borrowed spans that touch this one, and gives their union with it.
  Span take_borrowed(Span span);

  Mutex mutex_;
  Spans owned_, borrowed_;
};

}  // namespace inlay::runtime

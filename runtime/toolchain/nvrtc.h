// Compiles the CUDA C++ that a kernel calls, and puts it into the kernel's PTX.
//
// The linkers of the toolkit would make relocatable code, in which `setmaxnreg` is ignored and wgmma is serialized.
// In one module, `ptxas` inlines the calls.
#pragma once

#include <string>
#include <vector>

namespace inlay::runtime::cuda {

struct Callee {
  std::string name;
  std::string source = {};  ///< Defines `inlay_call`.
};

/// Gives `ptx` with the Nth callee in the place of its declaration of `inlay_call_N`. Errors carry NVRTC's log.
std::string link(const std::string& ptx, const std::vector<Callee>& callees);

}  // namespace inlay::runtime::cuda

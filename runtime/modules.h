// From a trace to a module that can be launched:
//
//   key -> memory cache -> disk cache -> compiler -> the driver's assembler
#pragma once

#include <inlay/inspect.h>

#include <memory>

#include "driver.h"

namespace inlay::runtime {

/// Threads that ask for the same kernel share one compilation. Errors name the kernel.
std::shared_ptr<Module> module_for(Driver& driver, const TracedKernel& kernel);

/// Throws `message`, as a fault of the kernel `name`.
[[noreturn]] void fail_in_kernel(const std::string& name, const std::string& message);

}  // namespace inlay::runtime

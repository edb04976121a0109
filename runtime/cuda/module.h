// A kernel on an NVIDIA GPU.
#pragma once

#include <memory>
#include <string>

#include "cuda/context.h"
#include "driver.h"

namespace inlay::runtime::cuda {

/// `code` is a cubin, or PTX for the driver to compile.
std::unique_ptr<Module> load_module(Context& context, const std::string& code, const Plan& plan);

}  // namespace inlay::runtime::cuda

// Keeps the time of `ptxas` nearly linear in a kernel's length, and its long runs of arithmetic from spilling. A kernel
// of ordinary length is left as it is.
#pragma once

#include "prelude.h"

namespace inlay::nvidia {

/// `positive` is a parameter of the kernel that is always above 0, which `ptxas` cannot know. A kernel `has_warpgroups`
/// may have wgmma.
void ease_assembly(llvm::Function& kernel, llvm::Value* positive, bool has_warpgroups);

}  // namespace inlay::nvidia

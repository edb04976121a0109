// The back end for Level Zero: `spirv` is any GPU that takes SPIR-V, and `pvc` one with Intel's XMX instructions.
#pragma once

#include "support/compilation.h"

namespace inlay {

/// What both targets run before the passes that all GPUs share.
ArrayRef<KernelPass> spirv_passes();

LogicalResult compile_for_spirv(Compilation& compilation);

}  // namespace inlay

// The NVIDIA back end: from a simplified kernel to PTX.
#pragma once

#include "support/compilation.h"

namespace inlay {

/// The passes, in order: for a kernel whose products take Hopper's warpgroups, and for any other.
ArrayRef<KernelPass> hopper_passes();
ArrayRef<KernelPass> warp_passes();

/// For a target like "sm_90a".
LogicalResult compile_for_nvidia(Compilation& compilation);

}  // namespace inlay

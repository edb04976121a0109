// The NVIDIA back end: from a simplified kernel to PTX.
#pragma once

#include "driver/compilation.h"

namespace inlay {

/// The passes for `sm_90a`, in order. Other generations leave out those of this folder.
ArrayRef<KernelPass> hopper_passes();

/// For a target like "sm_90a".
LogicalResult compile_for_nvidia(Compilation& compilation);

}  // namespace inlay

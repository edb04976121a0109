// The NVIDIA back end: from a simplified kernel to PTX.
#pragma once

#include "support/compilation.h"

namespace inlay {

/// The passes, in order. Each does nothing where the architecture lacks its instructions.
ArrayRef<KernelPass> nvidia_passes();

/// For a target like "sm_90a".
LogicalResult compile_for_nvidia(Compilation& compilation);

}  // namespace inlay

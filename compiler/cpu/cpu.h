// The CPU back end: each tile operation is a nest of loops over vectors, and a program runs on one thread.
//
// It shares nothing with the GPU lowering but the meaning of single elements, so that each can check the other.
#pragma once

#include "support/compilation.h"

namespace inlay {

/// Compiles a simplified kernel to an object for the host's instruction set, whose entry is an `InlayCpuEntry`.
LogicalResult compile_for_cpu(Compilation& compilation);

}  // namespace inlay

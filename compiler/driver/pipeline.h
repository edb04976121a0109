// The way from traced IR to each target.
#pragma once

#include "support/compilation.h"

namespace inlay {

/// Every dialect that a stage may hold.
DialectRegistry stage_dialects();

/// Every pass over MLIR, of any target.
SmallVector<KernelPass> all_passes();

/// Fills in the compilation's image and plan.
LogicalResult compile(Compilation& compilation);

}  // namespace inlay

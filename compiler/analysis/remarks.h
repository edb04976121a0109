// What passes say of their decisions, for `inlay explain`.
//
// Remarks are MLIR diagnostics, made only for a kernel that has `inlay.explain`. Their first argument is the subject,
// and a missed path is a warning, whose note has the remedy.
#pragma once

#include "dialect/tile.h"
#include "support/obstacle.h"

namespace inlay {

/// Says what an operation became.
void remark(Operation* op, const Twine& outcome);

/// Says that `op` does not take a fast path, if there is an obstacle, and gives whether there is.
bool misses(Operation* op, StringRef path, const MaybeObstacle& obstacle);

/// "bf16"
std::string element_name(Type type);

}  // namespace inlay

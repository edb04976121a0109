// What passes say of their decisions, for `inlay explain`.
//
// A test for a fast path gives an `Obstacle` instead of false, so a decision and its reason are the same code. Remarks
// are MLIR diagnostics, made only for a kernel that has `inlay.explain`: their first argument is the subject, and a
// missed path is a warning, whose note has the remedy.
#pragma once

#include "dialect/tile.h"

namespace inlay {

inline constexpr llvm::StringLiteral explain_attribute = "inlay.explain";

struct Obstacle {
  std::string cause;   ///< "the stride of w is not a multiple of 16 bytes"
  std::string remedy;  ///< Empty if the user can do nothing.
};
using MaybeObstacle = std::optional<Obstacle>;

/// Says what an operation became.
void remark(Operation* op, const Twine& outcome);

/// Says that `op` does not take a fast path, if there is an obstacle, and gives whether there is.
bool misses(Operation* op, StringRef path, const MaybeObstacle& obstacle);

/// "bf16"
std::string element_name(Type type);

}  // namespace inlay

// Why a fast path is closed.
//
// A test for a fast path gives an `Obstacle` instead of false, so a decision and its reason are the same code.
#pragma once

#include "prelude.h"

namespace inlay {

struct Obstacle {
  std::string cause;   ///< "the stride of w is not a multiple of 16 bytes"
  std::string remedy;  ///< Empty if the user can do nothing.
};
using MaybeObstacle = std::optional<Obstacle>;

}  // namespace inlay

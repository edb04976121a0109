// What follows for a mask that compares affine tiles.
#pragma once

#include "analysis/indices.h"

namespace inlay {

class Masks {
 public:
  /// A scalar that implies that every element of `mask` is `truth`; null if there is none.
  Value everywhere(const Scalars& scalars, Value mask, bool truth, int depth = 0);

  /// The comparison as one of a 32-bit ramp with zero; null if it is not of that kind.
  Value narrowed(const Scalars& scalars, arith::CmpIOp comparison);

 private:
  IndexAnalysis indices_;
};

}  // namespace inlay

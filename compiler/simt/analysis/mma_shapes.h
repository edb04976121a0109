// What every vendor's matrix instructions ask of a product's shape.
#pragma once

#include "analysis/remarks.h"

namespace inlay::simt {

/// `step` is how much of K one instruction takes.
inline MaybeObstacle obstacle_in_shape(tile::DotOp dot, int64_t step) {
  ArrayRef<int64_t> shape = tile::shape_of(dot).take_back(2);
  if (shape[0] == 1 || shape[1] == 1) return Obstacle{"it has only one row or column", "give each program several"};
  const int64_t k_extent = tile::shape_of(dot.getLhs()).back();
  if (k_extent % step == 0) return std::nullopt;
  return Obstacle{llvm::formatv("its K, {0}, is not a multiple of {1}", k_extent, step),
                  llvm::formatv("load boxes of {0}: what lies outside the tensor is 0", llvm::alignTo(k_extent, step))};
}

}  // namespace inlay::simt

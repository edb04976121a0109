// Sees tensors of one shape through as few axes as their strides allow.
#pragma once

#include <inlay/shape.h>

#include <algorithm>
#include <vector>

namespace inlay::ops {

/// A shape of rank 1 or more that each of the tensors can be reshaped to. `strides` may be longer than `shape`.
///
///     [4, 1, 5, 6] with the strides [30, 30, 6, 1] and [64, 64, 6, 1] gives [4, 30]
inline Shape merged_axes(const Shape& shape, const std::vector<const Shape*>& strides) {
  if (shape.elements() <= 1) return {shape.elements()};
  Shape merged;
  int previous = -1;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == 1) continue;
    auto continues = [&](const Shape* steps) { return (*steps)[previous] == (*steps)[axis] * shape[axis]; };
    if (previous < 0 || !std::ranges::all_of(strides, continues)) merged.push_back(1);
    merged[-1] *= shape[axis];
    previous = axis;
  }
  return merged;
}

}  // namespace inlay::ops

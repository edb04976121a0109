// Finds the tiles of integers that step evenly along each axis, by amounts that are known only at run time.
//
//   (row % m) * stride + column      is      base + stride * i + j,      provided that no row reaches m
#pragma once

#include "analysis/indices.h"

namespace inlay {

/// Element (i, j) is `base + steps[0] * i + steps[1] * j`, if `guard` holds and no such sum overflows.
struct Strided {
  Value base;
  SmallVector<Value> steps;
  Value guard;
};

/// Builds those scalars for a tile of `i64`.
std::optional<Strided> as_strided(const Scalars& scalars, Value tile, IndexAnalysis& indices);

}  // namespace inlay

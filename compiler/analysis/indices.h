// What is known of integers: their range, what divides them, and whether a tile is affine in its coordinates.
#pragma once

#include "dialect/scalars.h"
#include "dialect/tile.h"

namespace inlay {

/// True of a scalar, or of every element of a tile, read as signed.
struct Facts {
  int64_t min, max;
  int64_t multiple = 1;  ///< 0 for the number 0, which everything divides.

  bool divisible_by(int64_t divisor) const { return multiple % divisor == 0; }
  bool within(int64_t bound) const { return min >= -bound && max <= bound; }
};

/// Element (i, j) is `base + steps[0] * i + steps[1] * j`, modulo 2^64. The base is an `i64`.
struct Affine {
  Value base;
  SmallVector<int64_t> steps;

  /// The least and the most that is added to the base.
  std::pair<int64_t, int64_t> spread(ArrayRef<int64_t> shape) const;
};

/// Remembers its answers, so it must not outlive a value that it was asked about.
class IndexAnalysis {
 public:
  Facts facts(Value value);

  /// Builds the base with `scalars`. Gives nothing where a tile narrower than 64 bits may have wrapped.
  std::optional<Affine> affine(const Scalars& scalars, Value tile);

 private:
  Facts derive(Value value);
  Facts derive_argument(BlockArgument argument);
  Facts derive_division(Operation* op);
  Facts derive_right_shift(Operation* op);
  std::optional<Affine> derive_affine(const Scalars& scalars, Value tile);

  DenseMap<Value, Facts> known_;
  int depth_ = 0;
  int affine_visits_ = 0;
};

}  // namespace inlay

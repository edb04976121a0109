// What the loss needs of a wide row of logits, or of a piece of one.
#pragma once

#include "loss/formula.h"
#include "loss/wide_row.h"

namespace inlay::ops {

/// A wide row goes by in boxes of `columns`, which are dealt out to so many threads, or lanes of a vector, a `run` at a
/// time.
struct WideBox {
  int columns = 0, lanes = 0, run = 0;
  bool peels = false;
  bool is_bounded = false;  ///< Whether a cap keeps all exponentials far inside the range of `f32`.

  bool operator==(const WideBox&) const = default;
};

/// Of the capped logits z: a shift, the sum of exp(z - top), and for smoothing the sum of z.
struct WideMeasures {
  /// Joins those of disjoint parts, which are the elements of the tiles.
  WideMeasures merged() const;

  Tile top, total, sum;
};

/// Of the body from `begin` to `end`, and of the head if `begin` is 0. A box starts at `begin`, and one ends at `end`
/// unless the body does.
WideMeasures measure_wide(const LossFormula& formula, const WideRow& row, const Tile& begin, const Tile& end,
                          const WideBox& box);

}  // namespace inlay::ops

// About how many registers a thread needs for its tiles.
#pragma once

#include "dialect/simt.h"

namespace inlay::simt {

/// The 32-bit words that a thread's share of a tile or scalar fills.
int64_t words_of(Value value);

/// How many of a tile's elements share a register when a loop or a branch passes it on: those that are neighbours.
int64_t packed_elements(Value value);

/// Whether an operation takes about ten instructions for an element, or more, as `exp` and a division do.
inline bool is_function(Operation* op) {
  return isa<arith::DivFOp, tile::CallOp>(op) ||
         (isa<math::MathDialect>(op->getDialect()) && !isa<math::AbsIOp, math::AbsFOp, math::FmaOp>(op));
}

/// The most words that are live together in a block, with those that live through it.
///
/// It looks only where tiles must be whole: at loads, products, reductions and the ends of iterations. Between those,
/// elements are computed and used one after another. Indices and masks that are recomputed count for nothing.
int64_t register_pressure(Block& block);

}  // namespace inlay::simt

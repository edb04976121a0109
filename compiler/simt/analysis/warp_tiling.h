// How warps share a product, for matrix instructions that each warp issues by itself.
#pragma once

#include "dialect/simt.h"

namespace inlay::simt {

/// `down` by `across` warps have `rows` by `columns` of the product each, and the rest are replicas.
struct WarpTiling {
  /// In multiples of `block`. Takes the fewest registers, and then the fewest reads of operands or, if asked, the
  /// longest rows.
  static WarpTiling choose(Extents shape, Extents block, int64_t warps, bool whole_rows);

  /// The layout of a tile with the product's rows. `strip` is that of a warp's first few rows, and `parts` warps hold
  /// such strips side by side.
  Layout spread(Layout strip, int64_t parts) const;

  int64_t warps, down, across, rows, columns;
};

/// The load or gather that a tile is, but for permutations and reshapes. Null for one that is computed.
Operation* load_behind(Value tile);

/// Whether a kernel reduces, or multiplies what it computed. With whole rows in each warp, that stays in the warp.
bool wants_whole_rows(func::FuncOp kernel);

}  // namespace inlay::simt

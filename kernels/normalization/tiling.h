// The tiles of the normalization kernels, for each kind of target.
#pragma once

#include <inlay/target.h>

namespace inlay::ops {

/// The tile of one program. Rows are *resident* if they fit in it, and are otherwise cut into
/// pieces.
struct Tiling {
  int rows, columns, warps;

  bool operator==(const Tiling&) const = default;
};

struct BackwardTiling : Tiling {
  int chunks = 1;             ///< The columns are held as this many tiles, which are replaced one by one.
  int programs_per_core = 1;  ///< They all run at once, and share out the blocks of rows.
  bool holds_weight = true;   ///< In registers, instead of reading it from the cache for each block.
  bool early = true;

  bool operator==(const BackwardTiling&) const = default;
};

Tiling forward_tiling(const Target& target, int64_t width, bool is_fused);

/// For each column, a program keeps `sums` running sums, and `row_bytes` of each row that it is working on.
BackwardTiling backward_tiling(const Target& target, int64_t width, int sums, int row_bytes);

}  // namespace inlay::ops

// Facts of `sm_90a`: the shapes of wgmma, and how warpgroups divide the registers.
#pragma once

#include "nvidia/arch/fragments.h"

namespace inlay::nvidia {

inline constexpr int64_t warpgroup_warps = 4;
inline constexpr int64_t warpgroup_threads = warpgroup_warps * warp_lanes;

/// What the choice of buffers and rings must leave of shared memory for scratch, barriers and TMA stores.
inline constexpr int64_t reserved_bytes = 34 * 1024;

/// What a thread needs beside the operands and accumulators of its products in flight, which cannot be spilled.
inline constexpr int64_t working_registers = 32;

/// With a producer, all warps start with equal shares of the SM's registers, and the producer's warpgroup then gives
/// up most of its own. One group of consumers has enough without that, and its producer is a single warp.
struct RegisterBudget {
  explicit RegisterBudget(int64_t warps) : moved(warps > warpgroup_warps) {
    if (!moved) return;
    const int64_t groups = warps / warpgroup_warps,
                  at_start = llvm::alignDown(sm_registers / ((groups + 1) * warpgroup_threads), 8);
    producer = groups == 2 ? 40 : 32;
    consumer = llvm::alignDown((at_start * (groups + 1) - producer) / groups, 8);
  }

  bool moved;
  int64_t producer = 255, consumer = 255;
};

/// One wgmma gives 64 x N accumulators, for N a multiple of 8 up to 256; of 16 for integers. Each warp has 16 of the
/// rows.
inline constexpr int64_t wgmma_rows = warpgroup_warps * warp_rows;
inline constexpr int64_t wgmma_column_step = 8, wgmma_max_columns = 256;

/// Whether a product's accumulators must pass through other registers; see `promotion_interval`. It then goes in parts
/// of at most `promoted_columns`, and is finished as soon as it is issued.
inline constexpr int64_t promoted_columns = 128;
inline bool promotes_accumulator(simt::MmaOp mma) {
  return is_f8(simt::element_of(mma.getLhs())) &&
         (mma.k_extent() > promotion_interval || !matchPattern(mma.getAcc(), m_PosZeroFloat()));
}

/// Whether each warp alone holds blocks of 16 rows, as products leave them.
inline bool is_in_fragments(Value tile) {
  ArrayRef<int64_t> shape = tile::shape_of(tile);
  if (shape.size() != 2) return false;
  const simt::Layout& layout = simt::layout_of(tile);
  const int64_t down = count(layout.warps, 0), across = count(layout.warps, 1);
  if (shape[0] % (down * warp_rows) != 0 || shape[1] % (across * warp_rows) != 0) return false;
  simt::Layout fragments = warp_fragment(shape[1] / across);
  fragments.registers.push_back({shape[0] / (down * warp_rows), 0, down * warp_rows});
  fragments.warps = {{down, 0, warp_rows}, {across, 1, shape[1] / across}};
  return layout == fragments.merged();
}

/// Of 16 rows of a warp's part of a product.
inline Panels warp_panels(Value product) {
  const int64_t columns = tile::shape_of(product)[1] / count(simt::layout_of(product).warps, 1);
  return {warp_rows, columns * tile::element_bytes(product.getType())};
}

}  // namespace inlay::nvidia

// Facts of `sm_90a`: the shapes and fragments of wgmma, how its operands lie in shared memory, and TMA's limits.
#pragma once

#include "analysis/box.h"
#include "dialect/simt.h"

namespace inlay::nvidia {

inline constexpr int64_t warp_lanes = 32;
inline constexpr int64_t group_warps = 4;
inline constexpr int64_t group_threads = group_warps * warp_lanes;
inline constexpr int64_t core_registers = 64 * 1024;

/// What a thread needs beside the operands and sums of its products in flight, which cannot be spilled.
inline constexpr int64_t working_registers = 32;

/// With a producer, all warps start with equal shares of the core's registers, and the producer's warpgroup then gives
/// up most of its own. One group of consumers has enough without that, and its producer is a single warp.
struct RegisterShares {
  explicit RegisterShares(int64_t warps) : moved(warps > group_warps) {
    if (!moved) return;
    const int64_t groups = warps / group_warps,
                  at_start = llvm::alignDown(core_registers / ((groups + 1) * group_threads), 8);
    producer = groups == 2 ? 40 : 32;
    consumer = llvm::alignDown((at_start * (groups + 1) - producer) / groups, 8);
  }

  bool moved;
  int64_t producer = 255, consumer = 255;
};

/// One wgmma multiplies 64 x 16 by 16 x N, for N a multiple of 8 up to 256. Each warp has 16 of the rows.
inline constexpr int64_t warp_rows = 16, wgmma_rows = group_warps * warp_rows, wgmma_depth = 16;
inline constexpr int64_t wgmma_column_step = 8, wgmma_max_columns = 256;

inline constexpr int64_t max_box_extent = 256;
inline constexpr size_t max_map_rank = 5;

/// A warp's 16 rows of an accumulator, or of a left operand in registers. Lane l has columns 2 (l % 4) and the next
/// of row l / 4, then the same of the row 8 below, and so on for every 8 columns.
inline simt::Layout warp_fragment(int64_t columns) {
  return {.registers = {{2, 1, 1}, {2, 0, 8}, {columns / 8, 1, 8}}, .lanes = {{4, 1, 2}, {8, 0, 1}}};
}

/// A buffer is cut into *panels* of whole columns, one after another. A panel's rows are `swizzle` bytes long, and
/// the 16-byte chunks in it are exchanged, by XOR with the number of their 128-byte line, so that 8 rows of one
/// column lie in different banks.
struct Panels {
  Panels(int64_t rows, int64_t row_bytes)
      : swizzle(std::gcd<int64_t>(row_bytes, 128)), bytes(rows * swizzle), count(row_bytes / swizzle) {}
  explicit Panels(simt::BufferType buffer)
      : Panels(buffer.getRows(), buffer.getColumns() * tile::element_bytes(buffer.getElementType())) {}

  /// Where a byte of a row is before the exchange.
  int64_t offset(int64_t row, int64_t byte) const { return byte / swizzle * bytes + row * swizzle + byte % swizzle; }

  int64_t swizzle, bytes, count;
};

/// Whether a tensor map can describe a box's root, with the box's `contiguous` axis innermost.
inline bool has_tensor_map(const Box& box) {
  tile::ViewOp root = box.window.root;
  auto is_argument = [&](Value value) {
    return isa<BlockArgument>(value) && isa<func::FuncOp>(value.getParentBlock()->getParentOp());
  };
  return root.getMappable() && box.contiguous && box.window.axes.size() <= max_map_rank &&
         is_argument(root.getAddress()) && llvm::all_of(root.getExtents(), is_argument) &&
         llvm::count_if(root.getStrides(), is_argument) + 1 == std::ssize(box.window.axes);
}

}  // namespace inlay::nvidia

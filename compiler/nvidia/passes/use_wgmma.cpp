// Turns each `tile.dot` that wgmma can do into a `simt.mma` and its wait, and chooses the warps to suit them.
//
// The right operand goes to shared memory. So is the left if TMA could bring it, or if it is the
// transposition of a computed tile; otherwise it stays in registers, where one product's result is the next one's
// operand as it stands. A product whose buffers do not fit stays a `tile.dot`.
#include "nvidia/passes/operands.h"
#include "nvidia/passes/passes.h"
#include "passes/passes.h"
#include "simt/analysis/buffers.h"

namespace inlay::nvidia {
namespace {

using namespace simt;

int64_t groups_for(tile::DotOp dot) {
  const int64_t blocks = llvm::divideCeil(tile::shape_of(dot)[0], wgmma_rows);
  const int64_t groups = blocks % 2 == 0 ? 2 : std::min<int64_t>(blocks, 3);
  return blocks == 1 && tile::shape_of(dot)[1] > wgmma_max_columns ? 2 : groups;
}

/// How the warpgroups share a product: down its rows, and if there are more than that needs, across its columns.
struct WarpgroupTiling {
  WarpgroupTiling(ArrayRef<int64_t> shape, int64_t groups) {
    const int64_t blocks = llvm::divideCeil(shape[0], wgmma_rows);
    down = std::min(groups, blocks);
    while (groups % down != 0) --down;
    repeats = llvm::divideCeil(blocks, down);
    spare = groups / down;
    across = shape[1] % (64 * spare) == 0 ? spare : 1;
  }

  /// Of a tile with the product's rows, whose `columns` are shared by `parts` groups.
  Layout layout(int64_t columns, int64_t parts, int64_t per_word = 2) const {
    Layout layout = warp_fragment(columns / parts, per_word);
    layout.registers.push_back({repeats, 0, down * wgmma_rows});
    layout.warps = {{down * warpgroup_warps, 0, warp_rows}, {parts, 1, columns / parts}, {spare / parts}};
    return layout.merged();
  }

  int64_t down, repeats, spare, across;
};

void rewrite(tile::DotOp dot, int64_t warps, OperandBuffers& buffers) {
  ArrayRef<int64_t> shape = tile::shape_of(dot), lhs_shape = tile::shape_of(dot.getLhs());
  const WarpgroupTiling tiling(shape, warps / warpgroup_warps);
  const int64_t acc = std::min(shape[1] / tiling.across, wgmma_max_columns) / 2;
  if ((acc + working_registers) * (warps * warp_lanes + warpgroup_threads) > sm_registers) {
    misses(dot, "wgmma",
           Obstacle{"its accumulator does not fit the registers", "make the tile smaller, or use fewer warps"});
    return;
  }

  const auto [lhs, is_transposed] = Operand::behind(dot.getLhs());
  auto load = lhs.getDefiningOp<tile::LoadOp>();
  bool lhs_in_shared = load ? !misses(load, "TMA", obstacle_to_tma(load, buffers.indices)) : is_transposed;
  if (const int64_t rows = tiling.down * tiling.repeats * wgmma_rows; lhs_in_shared && shape[0] != rows) {
    lhs_in_shared = false;
    if (load) misses(load, "TMA", Obstacle{"its rows do not fill the warpgroups", llvm::formatv("load {0}", rows)});
  }
  const Operand left = lhs_in_shared ? buffers.stage(dot.getLhs(), lhs_shape, 1) : Operand{dot.getLhs()};
  const Operand right = buffers.stage(dot.getRhs(), tile::shape_of(dot.getRhs()), 0);

  OpBuilder builder(dot);
  auto attribute = [&](const Layout& layout) { return LayoutAttr::get(dot.getContext(), layout); };
  const int64_t per_word = word_bytes / tile::element_bytes(dot.getLhs().getType());
  auto mma = MmaOp::create(builder, dot.getLoc(), dot.getType(), left.matrix, right.matrix, dot.getAcc(),
                           attribute(tiling.layout(shape[1], tiling.across)),
                           lhs_in_shared ? nullptr : attribute(tiling.layout(lhs_shape[1], 1, per_word)),
                           left.transposed, right.transposed, dot.getIsUnsigned());
  if (!replace_if_room(dot, mma, "wgmma", reserved_bytes)) misses(dot, "tensor cores", lack_of_room());
}

}  // namespace

bool needs_warpgroups(func::FuncOp kernel) {
  SmallVector<tile::DotOp> dots;
  kernel.walk([&](tile::DotOp dot) {
    if (!obstacle_to_tensor_cores(dot)) dots.push_back(dot);
  });
  auto obstacle_for = [warps = Options::of(kernel).warps](tile::DotOp dot) -> MaybeObstacle {
    if (warps % warpgroup_warps != 0)
      return Obstacle{"the warps are not a multiple of 4", "ask for 4 or 8, or for none"};
    if (tile::shape_of(dot)[0] > wgmma_rows / 2) return obstacle_to_wgmma(dot);
    return Obstacle{"it has 32 rows or fewer", "give each program 64 or 128"};
  };
  if (llvm::any_of(dots, [&](tile::DotOp dot) { return !obstacle_for(dot); })) return true;
  for (tile::DotOp dot : dots) misses(dot, "wgmma", obstacle_for(dot));
  return false;
}

LogicalResult use_wgmma(func::FuncOp kernel) {
  if (failed(require_no_layouts(kernel))) return failure();
  SmallVector<tile::DotOp> dots;
  kernel.walk([&](tile::DotOp dot) {
    if (!misses(dot, "tensor cores", obstacle_to_wgmma(dot))) dots.push_back(dot);
  });
  Options options = Options::of(kernel);
  if (options.warps == 0) {
    for (tile::DotOp dot : dots) options.warps = std::max(options.warps, groups_for(dot) * warpgroup_warps);
    options.attach_to(kernel);
  }
  if (options.warps <= 0 || options.warps % warpgroup_warps != 0) return success();
  OperandBuffers buffers;
  for (tile::DotOp dot : dots) rewrite(dot, options.warps, buffers);
  erase_unused(kernel);
  return success();
}

}  // namespace inlay::nvidia

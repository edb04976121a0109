// Turns each `tile.dot` that wgmma can do into a `simt.mma` and its wait, and chooses the warps to suit them.
//
// The right operand is staged in shared memory. So is the left if the copy engine could bring it, or if it is the
// transposition of a computed tile; otherwise it stays in registers, where one product's result is the next one's
// operand as it stands. A product whose buffers do not fit stays a `tile.dot`.
#include "nvidia/operands.h"
#include "nvidia/passes.h"
#include "passes/passes.h"
#include "simt/buffers.h"

namespace inlay::nvidia {
namespace {

using namespace simt;

SmallVector<tile::DotOp> wgmma_products(func::FuncOp kernel) {
  return llvm::filter_to_vector(tensor_core_products(kernel, hopper), [](tile::DotOp dot) {
    return tile::shape_of(dot)[1] % (getElementTypeOrSelf(dot).isF32() ? wgmma_column_step : 2 * wgmma_column_step) ==
           0;
  });
}

int64_t groups_for(tile::DotOp dot) {
  const int64_t blocks = llvm::divideCeil(tile::shape_of(dot)[0], wgmma_rows);
  const int64_t groups = blocks % 2 == 0 ? 2 : std::min<int64_t>(blocks, 3);
  return blocks == 1 && tile::shape_of(dot)[1] > wgmma_max_columns ? 2 : groups;
}

/// How the warpgroups share a product: down its rows, and if there are more than that needs, across its columns.
struct Sharing {
  Sharing(ArrayRef<int64_t> shape, int64_t groups) {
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
    layout.warps = {{down * group_warps, 0, warp_rows}, {parts, 1, columns / parts}, {spare / parts}};
    return layout.merged();
  }

  int64_t down, repeats, spare, across;
};

void rewrite(tile::DotOp dot, int64_t warps, Stager& stager) {
  ArrayRef<int64_t> shape = tile::shape_of(dot), lhs_shape = tile::shape_of(dot.getLhs());
  const Sharing sharing(shape, warps / group_warps);
  const int64_t sums = std::min(shape[1] / sharing.across, wgmma_max_columns) / 2;
  if ((sums + working_registers) * (warps * warp_lanes + group_threads) > core_registers) return;

  const auto [lhs, is_turned] = Operand::behind(dot.getLhs());
  auto load = lhs.getDefiningOp<tile::LoadOp>();
  const bool stages_lhs =
      (load ? is_copyable(load, stager.indices) : is_turned) && shape[0] == sharing.down * sharing.repeats * wgmma_rows;
  const Operand left = stages_lhs ? stager.stage(dot.getLhs(), lhs_shape, 1) : Operand{dot.getLhs()};
  const Operand right = stager.stage(dot.getRhs(), tile::shape_of(dot.getRhs()), 0);

  OpBuilder builder(dot);
  auto attribute = [&](const Layout& layout) { return LayoutAttr::get(dot.getContext(), layout); };
  const int64_t per_word = word_bytes / tile::element_bytes(dot.getLhs().getType());
  auto mma = MmaOp::create(builder, dot.getLoc(), dot.getType(), left.matrix, right.matrix, dot.getAcc(),
                           attribute(sharing.layout(shape[1], sharing.across)),
                           stages_lhs ? nullptr : attribute(sharing.layout(lhs_shape[1], 1, per_word)), nullptr,
                           left.transposed, right.transposed, dot.getIsUnsigned());
  replace_if_room(dot, mma, reserved_bytes);
}

}  // namespace

bool is_copyable(tile::LoadOp load, IndexAnalysis& indices) {
  const Box box(load, indices);
  if (!has_tensor_map(box) || !moves_in_chunks(load, box)) return false;
  // A floating map follows a slice of the rows, and none one of the columns.
  ArrayRef<int64_t> shape = tile::shape_of(load);
  auto is_lost = [&](const Window::Axis& axis) {
    return axis.narrowed && (axis.kept == box.contiguous || shape.size() == 1);
  };
  return llvm::none_of(box.window.axes, is_lost) &&
         shape[shape.size() == 1 ? 0 : 1 - *box.contiguous] <= max_box_extent;
}

bool needs_warpgroups(func::FuncOp kernel) {
  auto is_tall = [](tile::DotOp dot) { return tile::shape_of(dot)[0] > wgmma_rows / 2; };
  return Options::of(kernel).warps % group_warps == 0 && llvm::any_of(wgmma_products(kernel), is_tall);
}

LogicalResult use_wgmma(func::FuncOp kernel) {
  if (failed(require_no_layouts(kernel))) return failure();
  const SmallVector<tile::DotOp> dots = wgmma_products(kernel);
  Options options = Options::of(kernel);
  if (options.warps == 0) {
    for (tile::DotOp dot : dots) options.warps = std::max(options.warps, groups_for(dot) * group_warps);
    options.attach_to(kernel);
  }
  if (options.warps <= 0 || options.warps % group_warps != 0) return success();
  Stager stager;
  for (tile::DotOp dot : dots) rewrite(dot, options.warps, stager);
  erase_unused(kernel);
  return success();
}

}  // namespace inlay::nvidia

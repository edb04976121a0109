// Turns each `tile.dot` that wgmma can do into a `simt.mma` and its wait, and chooses the warps to suit them.
//
// The right operand is staged in shared memory. So is the left if the copy engine could bring it; otherwise it stays
// in registers, where one product's result is the next one's operand as it stands. A transposition is a bit in the
// instruction. A product whose buffers do not fit stays a `tile.dot`.
#include "nvidia/passes.h"
#include "passes/passes.h"
#include "simt/buffers.h"

namespace inlay::nvidia {
namespace {

using namespace simt;

bool has_wgmma_form(tile::DotOp dot) {
  Type element = getElementTypeOrSelf(dot.getLhs());
  ArrayRef<int64_t> rhs = tile::shape_of(dot.getRhs());
  return rhs.size() == 2 && (element.isF16() || element.isBF16()) && element == getElementTypeOrSelf(dot.getRhs()) &&
         getElementTypeOrSelf(dot).isF32() && rhs[0] % wgmma_depth == 0 && rhs[1] % wgmma_column_step == 0;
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
  Layout layout(int64_t columns, int64_t parts) const {
    Layout layout = warp_fragment(columns / parts);
    layout.registers.push_back({repeats, 0, down * wgmma_rows});
    layout.warps = {{down * group_warps, 0, warp_rows}, {parts, 1, columns / parts}, {spare / parts}};
    return layout.merged();
  }

  int64_t down, repeats, spare, across;
};

/// A matrix, or the transposition of one.
struct Operand {
  Value matrix;
  bool transposed = false;
};

class Rewriter {
 public:
  explicit Rewriter(func::FuncOp kernel) : options_(Options::of(kernel)) {}

  void rewrite(tile::DotOp dot) {
    ArrayRef<int64_t> shape = tile::shape_of(dot);
    const Sharing sharing(shape, options_.warps / group_warps);
    const int64_t sums = std::min(shape[1] / sharing.across, wgmma_max_columns) / 2;
    if (shape[0] == 1 || (sums + working_registers) * (options_.warps * warp_lanes + group_threads) > core_registers)
      return;

    const Operand lhs = bare(dot.getLhs());
    auto load = lhs.matrix.getDefiningOp<tile::LoadOp>();
    const bool stages_lhs =
        load && is_copyable(load, indices_) && shape[0] == sharing.down * sharing.repeats * wgmma_rows;
    const Operand left = stages_lhs ? stage(lhs) : Operand{dot.getLhs()}, right = stage(bare(dot.getRhs()));

    OpBuilder builder(dot);
    auto attribute = [&](const Layout& layout) { return LayoutAttr::get(dot.getContext(), layout); };
    auto mma = MmaOp::create(builder, dot.getLoc(), dot.getType(), left.matrix, right.matrix, dot.getAcc(),
                             attribute(sharing.layout(shape[1], sharing.across)),
                             stages_lhs ? nullptr : attribute(sharing.layout(tile::shape_of(dot.getLhs())[1], 1)),
                             nullptr, left.transposed, right.transposed);
    replace_if_room(dot, mma);
  }

 private:
  static Operand bare(Value tile) {
    auto permute = tile.getDefiningOp<tile::PermuteOp>();
    return permute ? Operand{permute.getSource(), true} : Operand{tile};
  }

  /// A buffer's rows run the way that the tile lies in memory, if they are long enough to swizzle.
  Operand stage(Operand operand) {
    ArrayRef<int64_t> shape = tile::shape_of(operand.matrix);
    auto load = operand.matrix.getDefiningOp<tile::LoadOp>();
    const bool by_columns = load && Box(load, indices_).contiguous == 0U;
    const bool turn = shape[!by_columns] % wgmma_depth == 0 ? by_columns : !by_columns;

    Type element = getElementTypeOrSelf(operand.matrix);
    Value tile = turn ? turned_.lookup(operand.matrix) : operand.matrix;
    if (!tile) {
      OpBuilder builder(element.getContext());
      builder.setInsertionPointAfterValue(operand.matrix);
      tile = turned_[operand.matrix] =
          tile::PermuteOp::create(builder, operand.matrix.getLoc(),
                                  RankedTensorType::get({shape[1], shape[0]}, element), operand.matrix, {1, 0});
    }
    return {staged(tile, BufferType::get(element.getContext(), shape[turn], shape[!turn], element)),
            operand.transposed != turn};
  }

  Options options_;
  IndexAnalysis indices_;
  DenseMap<Value, Value> turned_;
};

}  // namespace

bool is_copyable(tile::LoadOp load, IndexAnalysis& indices) {
  const Box box(load, indices);
  if (!has_tensor_map(box) || !matchPattern(load.getFill(), m_PosZeroFloat())) return false;
  // TMA clips at the tensor's edge, and not at a slice's.
  return llvm::none_of(box.window.axes, [](const Window::Axis& axis) { return axis.narrowed; }) &&
         box.aligned * tile::element_bytes(load.getType()) == vector_bytes &&
         tile::shape_of(load)[1 - *box.contiguous] <= max_box_extent;
}

LogicalResult use_wgmma(func::FuncOp kernel) {
  if (failed(require_no_layouts(kernel))) return failure();
  SmallVector<tile::DotOp> dots;
  kernel.walk([&](tile::DotOp dot) {
    if (has_wgmma_form(dot)) dots.push_back(dot);
  });
  Options options = Options::of(kernel);
  if (options.warps == 0) {
    for (tile::DotOp dot : dots) options.warps = std::max(options.warps, groups_for(dot) * group_warps);
    options.attach_to(kernel);
  }
  if (options.warps <= 0 || options.warps % group_warps != 0) return success();
  Rewriter rewriter(kernel);
  for (tile::DotOp dot : dots) rewriter.rewrite(dot);
  erase_unused(kernel);
  return success();
}

}  // namespace inlay::nvidia

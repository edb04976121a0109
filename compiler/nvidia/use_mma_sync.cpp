// Turns each `tile.dot` that a warp's own tensor-core instructions can do into a `simt.mma`, and chooses the warps.
//
// The right operand is staged in shared memory. So is the left, unless each warp has whole rows of the product and
// either computed the operand or has no room for it. A product whose buffers do not fit stays a `tile.dot`.
#include "nvidia/operands.h"
#include "nvidia/passes.h"
#include "simt/buffers.h"
#include "simt/sharing.h"

namespace inlay::nvidia {
namespace {

using namespace simt;

/// The more sums a warp has, the fewer operands it reads for each. These leave it a quarter of its registers.
constexpr int64_t sums_per_thread = 192;

int64_t warps_for(func::FuncOp kernel, ArrayRef<tile::DotOp> dots, bool whole_rows, int generation) {
  int64_t largest_tile = 0, blocks = 0;
  kernel.walk([&](Operation* op) {
    for (Type type : op->getResultTypes())
      largest_tile = std::max(largest_tile, llvm::product_of(tile::shape_of(type)));
  });
  // Products that do not continue another's sums may be held together, as scores and their weighted values are.
  SmallVector<int64_t> sums{0};
  for (tile::DotOp dot : dots) {
    ArrayRef<int64_t> shape = tile::shape_of(dot);
    if (!dot.getAcc().getDefiningOp<tile::DotOp>()) sums.push_back(shape[0] * shape[1]);
    blocks = std::max<int64_t>(blocks, shape[0] * (whole_rows ? 1 : llvm::divideCeil(shape[1], 32)) / warp_rows);
  }
  llvm::sort(sums, std::greater());
  const int64_t held = std::max(llvm::sum_of(ArrayRef(sums).take_front(2)), largest_tile);
  const int64_t needed = llvm::divideCeil(held, warp_lanes * sums_per_thread);
  // Volta's operands take twice the registers, so its warps get smaller parts.
  const int64_t usual = generation < turing ? 2 * core_schedulers : core_schedulers;
  return std::max<int64_t>(llvm::PowerOf2Ceil(needed), std::clamp<int64_t>(blocks, 1, usual));
}

bool rewrite(tile::DotOp dot, const Sharing& sharing, int generation, bool stages_lhs, Stager& stager) {
  const int64_t depth = tile::shape_of(dot.getRhs())[0];
  const Operand left =
      stages_lhs ? stager.stage(dot.getLhs(), {sharing.down * sharing.rows, depth}, 1) : Operand{dot.getLhs()};
  const Operand right = stager.stage(dot.getRhs(), {depth, sharing.across * sharing.columns}, 0);

  auto attribute = [&](const Layout& strip, int64_t parts) {
    return LayoutAttr::get(dot.getContext(), sharing.spread(strip, parts));
  };
  const Layout sums = generation < turing ? volta_fragment(sharing.columns) : warp_fragment(sharing.columns);
  const int64_t per_word = word_bytes / tile::element_bytes(dot.getLhs().getType());
  OpBuilder builder(dot);
  auto mma = MmaOp::create(builder, dot.getLoc(), dot.getType(), left.matrix, right.matrix, dot.getAcc(),
                           attribute(sums, sharing.across),
                           stages_lhs ? nullptr : attribute(warp_fragment(depth, per_word), 1), nullptr,
                           left.transposed, right.transposed, dot.getIsUnsigned());
  return replace_if_room(dot, mma, "mma.sync");
}

}  // namespace

LogicalResult use_mma_sync(func::FuncOp kernel) {
  if (failed(require_no_layouts(kernel))) return failure();
  Options options = Options::of(kernel);
  const int generation = generation_of(options.target);
  SmallVector<tile::DotOp> dots;
  kernel.walk([&](tile::DotOp dot) {
    if (!misses(dot, "tensor cores", obstacle_to_tensor_cores(dot, generation))) dots.push_back(dot);
  });
  if (dots.empty()) return success();
  const bool whole_rows = wants_whole_rows(kernel);
  const int64_t most_warps = options.max_threads / options.lanes;
  if (options.warps == 0) {
    options.warps = std::min(warps_for(kernel, dots, whole_rows, generation), most_warps);
    options.attach_to(kernel);
  }
  if (options.warps < 0 || options.warps > most_warps) return success();  // `choose_warps` has the message.

  Stager stager;
  for (tile::DotOp dot : dots) {
    const Sharing sharing = Sharing::choose(tile::shape_of(dot), {warp_rows, warp_rows}, options.warps, whole_rows);
    // Volta's sums do not lie like its operands.
    const bool may_hold_lhs = sharing.across == 1 && generation >= turing;
    const bool stages_lhs = !may_hold_lhs || comes_from_memory(dot.getLhs());
    if (stages_lhs && rewrite(dot, sharing, generation, true, stager)) continue;
    if (!may_hold_lhs || !rewrite(dot, sharing, generation, false, stager)) misses(dot, "tensor cores", lack_of_room());
  }
  erase_unused(kernel);
  return success();
}

}  // namespace inlay::nvidia

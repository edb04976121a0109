// Brings the boxes that an epilogue loads, such as a residual, into the L2 while the loop of MMAs before it runs.
//
//   for (k ...) mma; r = load x[i, j]      ==>      prefetch (global_buffer x[i, j]); for (k ...) mma; r = load x[i, j]
//
// Such a load has no iteration to run ahead in, and a ring for it would take a stage from the loop. A prefetch changes
// no result, so it needs no order with other accesses.
#include "nvidia/passes/passes.h"
#include "simt/analysis/buffers.h"

namespace inlay::nvidia {
namespace {

using namespace simt;

/// A smaller box is usually one that many programs share, as they do a bias.
constexpr int64_t least_bytes = 4 * 1024;

/// Moves what computes a scalar or a view before `loop`. Gives false if that takes more than arithmetic on such ones.
bool hoist(Value value, Operation* loop) {
  Operation* op = value.getDefiningOp();
  if (!op || op->getBlock() != loop->getBlock() || op->isBeforeInBlock(loop)) return true;
  if (!isPure(op) || op->getNumRegions() > 0 || tile::is_tile(value)) return false;
  if (!llvm::all_of(op->getOperands(), [&](Value operand) { return hoist(operand, loop); })) return false;
  op->moveBefore(loop);
  return true;
}

void prefetch(tile::LoadOp load, Operation* loop, IndexAnalysis& indices) {
  const RankedTensorType tile = load.getType();
  if (tile.getRank() != 2 || tile.getNumElements() * tile::element_bytes(tile) < least_bytes) return;
  const std::optional<unsigned> inner = Box(load, indices).contiguous;
  if (!inner || !llvm::all_of(load->getOperands(), [&](Value operand) { return hoist(operand, loop); })) return;
  OpBuilder builder(loop);
  auto buffer =
      builder.getType<BufferType>(tile.getDimSize(1 - *inner), tile.getDimSize(*inner), tile.getElementType());
  PrefetchOp::create(builder, load.getLoc(),
                     GlobalBufferOp::create(builder, load.getLoc(), buffer, load.getView(), load.getOffsets()));
  remark(load, "prefetched into the L2, before the loop of products");
}

}  // namespace

LogicalResult prefetch_epilogues(func::FuncOp kernel) {
  IndexAnalysis indices;
  kernel.walk([&](Block* block) {
    Operation* loop = nullptr;
    for (Operation& op : *block) {
      if (isa<scf::ForOp>(op) && has_products(&op)) loop = &op;
      if (auto load = dyn_cast<tile::LoadOp>(op); load && loop) prefetch(load, loop, indices);
    }
  });
  return success();
}

}  // namespace inlay::nvidia

// Waits for a product only where its result is needed, or where its turn of the loop ends.
//
//   a = await(mma(..), 0); release       a = mma(..); work
//   work                          ==>    b = mma(..)
//   b = await(mma(..), 0)                a = await(a, 1); release; b = await(b, 0)
//
// The releases of its buffers go along. Barriers were placed as if each product ended where it starts, so one that
// reads a staged buffer is not left in flight past any use of shared memory.
#include "nvidia/passes.h"
#include "simt/buffers.h"

namespace inlay::nvidia {
namespace {

using namespace simt;

void sink(AwaitOp await, MmaOp product, const RegisterShares& registers) {
  llvm::SmallDenseSet<Value> rings;
  bool reads_staged = false;
  for (Value operand : product->getOperands()) {
    if (auto take = operand.getDefiningOp<TakeOp>()) rings.insert(take.getRing());
    reads_staged |= holder_of(operand) != nullptr;
  }
  auto can_pass = [&](Operation* op) {
    if (llvm::any_of(await->getUsers(), [&](Operation* user) { return op->isAncestor(user); })) return false;
    if (auto take = dyn_cast<TakeOp>(op)) return !rings.contains(take.getRing());
    if (auto next = dyn_cast<MmaOp>(op)) return !widens_sums(next) && fit_together(product, next, registers);
    if (isa<BarrierOp, StageOp, BulkStoreOp>(op)) return !reads_staged;
    return isa<ReleaseOp, FetchOp, TakeTurnOp, PassTurnOp>(op) || stays_in_registers(op);
  };

  SmallVector<Operation*> moving{await};
  Operation* stop = await->getNextNode();
  for (Operation* op = stop; op->getNextNode() && can_pass(op); op = op->getNextNode()) {
    if (auto release = dyn_cast<ReleaseOp>(op); release && rings.contains(release.getRing())) moving.push_back(op);
    if (isa<MmaOp>(op)) await.setPending(await.getPending() + 1);
    // Passing these alone would hide no work, and a row that is read before the wait holds all its registers.
    if (!isa<TakeOp, FetchOp, tile::ReshapeOp, tile::BroadcastOp>(op)) stop = op->getNextNode();
  }
  for (Operation* op : moving) op->moveBefore(stop);
}

}  // namespace

LogicalResult sink_awaits(func::FuncOp kernel) {
  SmallVector<AwaitOp> awaits;
  kernel.walk([&](AwaitOp await) {
    if (await.getPending() == 0 && await->getParentOfType<SplitOp>() && isa<scf::ForOp>(await->getParentOp()))
      awaits.push_back(await);
  });
  const RegisterShares registers(crew_of(kernel).warps);
  for (AwaitOp await : llvm::reverse(awaits)) {
    auto product = await.getSource().getDefiningOp<MmaOp>();
    if (product && !widens_sums(product)) sink(await, product, registers);
  }
  return success();
}

}  // namespace inlay::nvidia

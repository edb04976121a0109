// Keeps one product in flight across the turns of a loop that does nothing else with its accumulator.
//
//   for (...) { take; acc = await(mma(acc), 0); release }
//
// becomes
//
//   for (...) { take; acc = await(mma(acc), 1); if (not the first turn) release }
//   acc = await(acc, 0); if (there was a turn) release
//
// Two slots of each ring are then held at once, so this runs when their number is known.
#include "nvidia/passes.h"

namespace inlay::nvidia {
namespace {

using namespace simt;

void postpone(scf::ForOp loop) {
  SmallVector<MmaOp> products;
  loop.walk([&](MmaOp mma) { products.push_back(mma); });
  if (products.size() != 1 || products[0]->getParentOp() != loop) return;
  MmaOp mma = products[0];
  auto await = cast<AwaitOp>(*mma->user_begin());
  auto acc = dyn_cast<BlockArgument>(mma.getAcc());
  if (!acc || acc.getOwner() != loop.getBody() || !acc.hasOneUse() || !await->hasOneUse() ||
      loop.getTiedLoopYieldedValue(acc)->get() != await) {
    return;
  }
  // Operands in registers, and buffers staged in the loop, would be overwritten under the product.
  for (Value operand : {mma.getLhs(), mma.getRhs()}) {
    if (tile::is_tile(operand) || (!loop.isDefinedOutsideOfLoop(operand) && !operand.getDefiningOp<TakeOp>())) return;
  }
  const auto releases = llvm::to_vector(loop.getOps<ReleaseOp>());
  for (ReleaseOp release : releases) {
    if (release.getRing().getDefiningOp<RingOp>().getSlots() < 2) return;
  }

  OpBuilder builder(loop.getContext());
  Location at = mma.getLoc();
  auto release_if = [&](Value bound) {
    Value any = Scalars{builder, at}.less(loop.getLowerBound(), bound);
    OpBuilder inside = scf::IfOp::create(builder, at, any).getThenBodyBuilder();
    for (ReleaseOp release : releases) inside.clone(*release);
  };
  await.setPending(1);
  builder.setInsertionPointAfter(await);
  release_if(loop.getInductionVar());

  builder.setInsertionPointAfter(loop);
  Value result = loop.getTiedLoopResult(acc);
  auto last = AwaitOp::create(builder, at, result.getType(), result, 0);
  result.replaceAllUsesExcept(last, last);
  release_if(loop.getUpperBound());
  // A barrier in the loop no longer says that all warps are done with a staged buffer.
  if (mma.getLhs().getDefiningOp<StageOp>() || mma.getRhs().getDefiningOp<StageOp>()) BarrierOp::create(builder, at);
  for (ReleaseOp release : releases) release.erase();
}

}  // namespace

LogicalResult await_late(func::FuncOp kernel) {
  kernel.walk(postpone);
  return success();
}

}  // namespace inlay::nvidia

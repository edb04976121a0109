// Leaves a loop's last product in flight until the first of the next turn has started.
//
//   for (...) { take; acc = await(mma(acc), 0); release }
//
// becomes
//
//   for (...) { take; acc = await(mma(acc), 1); if (not the first turn) release }
//   acc = await(acc, 0); if (there was a turn) release
//
// If the first product is another one, its wait serves both, and the accumulator must not be needed before that.
// Warpgroups then start such pairs in turn, as in overlap_products.cpp.
//
// Two slots of a ring are then held at once, so this runs when their number is known.
#include "nvidia/passes.h"

namespace inlay::nvidia {
namespace {

using namespace simt;

/// The carried value that a product's result becomes, if nothing else uses that.
BlockArgument carried_as(scf::ForOp loop, AwaitOp await) {
  if (!await->hasOneUse() || *await->user_begin() != loop.getBody()->getTerminator()) return nullptr;
  return loop.getRegionIterArg(await->use_begin()->getOperandNumber());
}

/// A product is not left in flight over what could overwrite its operands: its own next turn, if they are in
/// registers, or any use of shared memory, if they were staged.
bool may_stay_in_flight(scf::ForOp loop, MmaOp last, bool is_alone) {
  return llvm::all_of(ValueRange(last->getOperands()).take_front(2), [&](Value operand) {
    if (tile::is_tile(operand)) return !is_alone;
    return operand.getDefiningOp<TakeOp>() || (is_alone && loop.isDefinedOutsideOfLoop(operand));
  });
}

/// A warpgroup holds its turn from the last product round to the first, unless it could meet a barrier on the way.
void take_turns(scf::ForOp loop, MmaOp first, MmaOp last) {
  for (Operation& op : *loop.getBody()) {
    const bool is_on_the_way = op.isBeforeInBlock(first) || last->isBeforeInBlock(&op);
    if (is_on_the_way && !isa<TakeOp>(op) && !stays_in_registers(&op)) return;
  }
  OpBuilder builder(loop.getContext());
  for (auto [before, after] : {std::pair<Operation*, Operation*>(loop, first), {last, loop}}) {
    builder.setInsertionPoint(before);
    TakeTurnOp::create(builder, before->getLoc());
    builder.setInsertionPointAfter(after);
    PassTurnOp::create(builder, after->getLoc());
  }
}

void postpone(scf::ForOp loop, const RegisterShares& registers) {
  SmallVector<MmaOp> products;
  loop.walk([&](MmaOp mma) { products.push_back(mma); });
  auto is_plain = [&](MmaOp mma) {
    return mma->getParentOp() == loop && isa<AwaitOp>(mma->getNextNode()) && !widens_sums(mma);
  };
  if (products.empty() || !llvm::all_of(products, is_plain)) return;
  MmaOp first = products.front(), last = products.back();
  auto first_await = cast<AwaitOp>(first->getNextNode()), last_await = cast<AwaitOp>(last->getNextNode());
  BlockArgument acc = carried_as(loop, last_await);
  const bool is_alone = first == last;
  if (!acc || !may_stay_in_flight(loop, last, is_alone) || (!is_alone && !fit_together(first, last, registers))) return;
  auto comes_in_time = [&](OpOperand& use) {
    if (is_alone) return &use == &last.getAccMutable();
    return first_await->isBeforeInBlock(loop.getBody()->findAncestorOpInBlock(*use.getOwner()));
  };
  const auto releases = llvm::filter_to_vector(loop.getOps<ReleaseOp>(),
                                               [&](ReleaseOp release) { return last->isBeforeInBlock(release); });
  if (!llvm::all_of(acc.getUses(), comes_in_time) ||
      !llvm::all_of(releases, [](ReleaseOp release) { return has_spare_slot(release.getRing()); })) {
    return;
  }

  OpBuilder builder(loop.getContext());
  Location at = last.getLoc();
  auto finish = [&](Value sums) {
    auto await = AwaitOp::create(builder, at, sums.getType(), sums, 0);
    sums.replaceAllUsesExcept(await, await);
  };
  auto release_if_before = [&](Value bound) {
    Value any = Scalars{builder, at}.less(loop.getLowerBound(), bound);
    OpBuilder inside = scf::IfOp::create(builder, at, any).getThenBodyBuilder();
    for (ReleaseOp release : releases) inside.clone(*release);
  };

  builder.setInsertionPointAfter(first_await);
  if (is_alone) {
    last_await.setPending(1);
  } else {
    finish(acc);
    last_await.replaceAllUsesWith(last.getResult());
  }
  release_if_before(loop.getInductionVar());

  builder.setInsertionPointAfter(loop);
  finish(loop.getTiedLoopResult(acc));
  release_if_before(loop.getUpperBound());
  // A barrier in the loop no longer says that all warps are done with a staged buffer.
  if (last.getLhs().getDefiningOp<StageOp>() || last.getRhs().getDefiningOp<StageOp>()) BarrierOp::create(builder, at);
  for (ReleaseOp release : releases) release.erase();
  if (is_alone) return;
  last_await.erase();
  if (registers.moved && loop->getParentOfType<SplitOp>()) take_turns(loop, first, last);
}

}  // namespace

LogicalResult await_late(func::FuncOp kernel) {
  const RegisterShares registers(crew_of(kernel).warps);
  kernel.walk([&](scf::ForOp loop) { postpone(loop, registers); });
  return success();
}

}  // namespace inlay::nvidia

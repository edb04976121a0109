// Lets a loop carry one scalar in place of a tile of pointers or indices that all move on by the same amount.
//
//   for (p = first; ...) { load p; p += step }      becomes      for (n = 0; ...) { load (first + n); n += step }
//
// The tile then takes no registers from one iteration to the next, and can be recomputed in any layout.
#include "dialect/scalars.h"
#include "simt/passes/passes.h"

namespace inlay::simt {
namespace {

void carry_offset(scf::ForOp loop, BlockArgument carried) {
  OpOperand* next = loop.getTiedLoopYieldedValue(carried);
  Operation* update = next->get().getDefiningOp();
  if (!tile::is_tile(carried) || !isa_and_present<arith::AddIOp, arith::SubIOp>(update)) return;
  if (update->getOperand(0) != carried) return;
  OpBuilder builder(update);
  Value step = tile::splat_scalar(builder, update->getOperand(1));
  if (!step) return;

  OpOperand* start = loop.getTiedLoopInit(carried);
  Value first = start->get();
  Location at = update->getLoc();
  auto become_offset = [&](Value value) {
    builder.setInsertionPointAfterValue(value);
    value.setType(step.getType());
    auto splat = tile::SplatOp::create(builder, at, first.getType(), value);
    value.replaceAllUsesExcept(arith::AddIOp::create(builder, at, first, splat), splat);
  };
  become_offset(carried);
  become_offset(loop.getTiedLoopResult(carried));
  builder.setInsertionPoint(update);
  const Scalars scalars{builder, at};
  next->set(isa<arith::AddIOp>(update) ? scalars.add(carried, step) : scalars.subtract(carried, step));
  builder.setInsertionPoint(loop);
  start->set(arith::ConstantOp::create(builder, at, builder.getZeroAttr(step.getType())));
}

}  // namespace

LogicalResult carry_offsets(func::FuncOp kernel) {
  kernel.walk([](scf::ForOp loop) {
    for (BlockArgument carried : loop.getRegionIterArgs()) carry_offset(loop, carried);
  });
  erase_unused(kernel);
  return success();
}

}  // namespace inlay::simt

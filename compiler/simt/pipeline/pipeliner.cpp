#include "simt/pipeline/pipeliner.h"

#include "dialect/scalars.h"

namespace inlay::simt {

Pipeliner::Pipeliner(scf::ForOp loop, const BackwardSlice& slice) : loop_(loop), slice_(slice) {
  IndexAnalysis indices;
  for (Value carried : slice.kept(loop, loop.getRegionIterArgs()))
    multiples_.push_back(isa<IntegerType>(carried.getType()) ? indices.facts(carried).multiple : 1);
}

ValueRange Pipeliner::run(OpBuilder& builder, Value index, Value lead, ValueRange state, BackwardSlice::Issue issue,
                          const SmallVector<Value>& made) {
  const Scalars scalars{builder, loop_.getLoc()};
  Value distance = scalars.multiply(lead, loop_.getStep()), end = loop_.getUpperBound();
  Value is_near =
      arith::CmpIOp::create(builder, scalars.at, arith::CmpIPredicate::ult, distance, scalars.subtract(end, index));
  auto turn = [&](OpBuilder& inner, Location at) {
    IRMapping copies;
    copies.map(loop_.getInductionVar(), Scalars{inner, at}.add(index, distance));
    for (auto [carried, own, multiple] : llvm::zip(slice_.kept(loop_, loop_.getRegionIterArgs()), state, multiples_))
      copies.map(carried, multiple > 1 ? tile::AssumeOp::create(inner, at, own.getType(), own, multiple) : own);
    slice_.copy(*loop_.getBody(), inner, copies, issue);
    SmallVector<Value> next = copies_of(slice_.kept(loop_, loop_.getYieldedValues()), copies);
    next.append(made);
    scf::YieldOp::create(inner, at, next);
  };
  auto rest = [&](OpBuilder& inner, Location at) { scf::YieldOp::create(inner, at, state); };
  return scf::IfOp::create(builder, scalars.at, scalars.both(scalars.less(index, end), is_near), turn, rest)
      .getResults();
}

scf::ForOp Pipeliner::carry(ValueRange first, function_ref<SmallVector<Value>(ValueRange carried)> next) {
  SmallVector<Value> added;
  for (Value value : first) added.push_back(loop_.getBody()->addArgument(value.getType(), value.getLoc()));
  const SmallVector<Value> yielded = next(added);
  Operation* yield = loop_.getBody()->getTerminator();
  yield->insertOperands(yield->getNumOperands(), yielded);

  OpBuilder builder(loop_);
  auto longer =
      scf::ForOp::create(builder, loop_.getLoc(), loop_.getLowerBound(), loop_.getUpperBound(), loop_.getStep(),
                         llvm::to_vector(llvm::concat<Value>(ValueRange(loop_.getInits()), first)));
  longer.getRegion().takeBody(loop_.getRegion());
  loop_.replaceAllUsesWith(longer.getResults().drop_back(first.size()));
  loop_.erase();
  return longer;
}

Value Pipeliner::copy_ahead(int64_t slots, StartCopy start) {
  OpBuilder builder(loop_);
  const Scalars scalars{builder, loop_.getLoc()};
  auto copy_iteration = [&](OpBuilder& here, Value index, Value lead, ValueRange state, Value slot) {
    return run(here, index, lead, state,
               [&](OpBuilder& inner, tile::LoadOp load, tile::LoadOp twin) { start(inner, load, twin, slot); });
  };

  Value zero = scalars.constant(0), one = scalars.constant(1), last = scalars.constant(slots - 1);
  auto prologue = [&](OpBuilder& inner, Location at, Value turn, ValueRange state) {
    const ValueRange next = copy_iteration(inner, loop_.getLowerBound(), turn, state, turn);
    AsyncWaitOp::create(inner, at, slots - 2);
    scf::YieldOp::create(inner, at, next);
  };
  SmallVector<Value> first{last};
  llvm::append_range(first,
                     scf::ForOp::create(builder, scalars.at, zero, last, one, first_state(), prologue).getResults());

  Value full;
  carry(first, [&](ValueRange carried) {
    builder.setInsertionPointToStart(loop_.getBody());
    Value freed = carried[0];
    full = scalars.select(scalars.less(freed, last), scalars.add(freed, one), zero);
    SmallVector<Value> next{full};
    llvm::append_range(next, copy_iteration(builder, loop_.getInductionVar(), last, carried.drop_front(), freed));
    builder.setInsertionPoint(loop_.getBody()->getTerminator());
    AsyncWaitOp::create(builder, scalars.at, slots - 2);
    return next;
  });
  return full;
}

}  // namespace inlay::simt

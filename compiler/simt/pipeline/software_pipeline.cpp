// The schedule in which a loop's own threads start its loads some iterations early.
//
//   for (j ...) mma(a, local_alloc(load k[j]))
//
// becomes, with three stages,
//
//   ring of 3
//   for (the first two iterations) { async_wait; async_copy k[j] to (acquire ring) }
//   for (j ...) { async_wait 1 for ring; async_copy k[j + 2 steps] to (acquire ring); mma(a, consumer_wait ring) }
//
// The one wait says both that this iteration's slot is full, and that the last iteration's is free.
#include "dialect/scalars.h"
#include "simt/analysis/buffers.h"
#include "simt/pipeline/async_load.h"

namespace inlay::simt {

void pipeline_loop(scf::ForOp loop, const BackwardSlice& slice, ArrayRef<SmallVector<AsyncLoad, 1>> loads,
                   int64_t stages) {
  OpBuilder builder(loop);
  const Scalars scalars{builder, loop.getLoc()};
  SmallVector<Value> rings;
  DenseMap<Operation*, size_t> number_of;
  for (ArrayRef<AsyncLoad> same : loads) {
    number_of[same[0].load] = rings.size();
    rings.push_back(RingOp::create(builder, same[0].load->getLoc(), stages, own_slot_bytes(same), /*mbarriers=*/false));
  }
  auto issue = [&](OpBuilder& inner, Operation* load, Operation* twin) {
    loads[number_of[load]][0].issue(inner, twin, rings[number_of[load]]);
  };

  Lookahead lookahead(loop, slice);
  Value zero = scalars.constant(0), one = scalars.constant(1), lead = scalars.constant(stages - 1);
  auto prologue = [&](OpBuilder& inner, Location at, Value iteration, ValueRange state) {
    AsyncWaitOp::create(inner, at, stages - 1, rings, /*prologue=*/true);
    scf::YieldOp::create(inner, at, lookahead.run(inner, loop.getLowerBound(), iteration, state, issue));
  };
  auto first = scf::ForOp::create(builder, scalars.at, zero, lead, one, lookahead.first_state(), prologue);
  lookahead.carry(first.getResults(), [&](ValueRange state) {
    builder.setInsertionPointToStart(loop.getBody());
    AsyncWaitOp::create(builder, scalars.at, stages - 2, rings);
    return lookahead.run(builder, loop.getInductionVar(), lead, state, issue);
  });

  for (auto [same, ring] : llvm::zip(loads, rings)) {
    builder.setInsertionPoint(same[0].load);
    Value slot = ConsumerWaitOp::create(builder, same[0].load->getLoc(), same[0].buffer, ring);
    for (const AsyncLoad& load : same) load.read_from(slot);
  }
  for (ArrayRef<AsyncLoad> same : loads) {
    for (const AsyncLoad& load : same) load.finish();
  }
}

}  // namespace inlay::simt

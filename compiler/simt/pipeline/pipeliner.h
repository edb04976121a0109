// Lets a copy of a loop's skeleton run some iterations ahead of the loop. It does nothing for an iteration that never
// comes.
#pragma once

#include "analysis/indices.h"
#include "dialect/simt.h"
#include "simt/pipeline/backward_slice.h"

namespace inlay::simt {

class Pipeliner {
 public:
  Pipeliner(scf::ForOp loop, const BackwardSlice& slice);

  /// What the copy carries into its first iteration.
  SmallVector<Value> first_state() { return slice_.kept(loop_, loop_.getInits()); }

  /// Runs the turn that comes `lead` after the one at `index`, if there is one, and gives the next state. Past the
  /// skeleton's own values, the state has one for each that `issue` adds to `made`.
  ValueRange run(OpBuilder& builder, Value index, Value lead, ValueRange state, BackwardSlice::Issue issue,
                 const SmallVector<Value>& made = {});

  /// Makes the loop carry more values, and gives the new loop. `next` builds theirs for the following iteration.
  scf::ForOp carry(ValueRange first, function_ref<SmallVector<Value>(ValueRange carried)> next);

  /// Starts the asynchronous copy that stands for a load, given its `twin` in an iteration ahead.
  using StartCopy = function_ref<void(OpBuilder&, tile::LoadOp load, tile::LoadOp twin, Value slot)>;

  /// Has the copies go round `slots` places, all but one of which are on their way while an iteration runs. Gives the
  /// number of the slot that is full in each iteration, which is defined at the start of the new loop's body.
  Value copy_ahead(int64_t slots, StartCopy start);

 private:
  scf::ForOp loop_;
  const BackwardSlice& slice_;
  SmallVector<int64_t> multiples_;
};

}  // namespace inlay::simt

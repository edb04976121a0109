// Lets a copy of a loop's skeleton run some turns ahead of the loop. It does nothing for a turn that never comes.
#pragma once

#include "analysis/indices.h"
#include "dialect/simt.h"
#include "nvidia/skeleton.h"

namespace inlay::nvidia {

class Scout {
 public:
  Scout(scf::ForOp loop, const Skeleton& skeleton);

  /// What the copy carries into its first turn.
  SmallVector<Value> first_state() { return skeleton_.kept(loop_, loop_.getInits()); }

  /// Runs the turn that comes `lead` after the one at `index`, if there is one, and gives the next state. Past the
  /// skeleton's own values, the state has one for each that `issue` adds to `made`.
  ValueRange run(OpBuilder& builder, Value index, Value lead, ValueRange state, Skeleton::Issue issue,
                 const SmallVector<Value>& made = {});

  /// Makes the loop carry more values, and gives the new loop. `next` builds theirs for the following turn.
  scf::ForOp carry(ValueRange first, function_ref<SmallVector<Value>(ValueRange carried)> next);

  /// Starts the asynchronous copy that stands for a load, given its `twin` in a turn ahead.
  using StartCopy = function_ref<void(OpBuilder&, tile::LoadOp load, tile::LoadOp twin, Value slot)>;

  /// Has the copies go round `slots` places, all but one of which are on their way while a turn runs. Gives the number
  /// of the slot that is full in each turn, which is defined at the start of the new loop's body.
  Value copy_ahead(int64_t slots, StartCopy start);

 private:
  scf::ForOp loop_;
  const Skeleton& skeleton_;
  SmallVector<int64_t> multiples_;
};

}  // namespace inlay::nvidia

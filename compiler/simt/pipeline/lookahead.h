// Lets a copy of a loop's backward slice run some iterations ahead of the loop. It does nothing for an iteration that
// never comes.
#pragma once

#include "analysis/indices.h"
#include "dialect/simt.h"
#include "simt/pipeline/backward_slice.h"

namespace inlay::simt {

class Lookahead {
 public:
  Lookahead(scf::ForOp loop, const BackwardSlice& slice);

  /// Whether a few steps can be added to the loop's index without overflow.
  static bool suits(scf::ForOp loop);

  /// What the copy carries into its first iteration.
  SmallVector<Value> first_state() { return slice_.kept(loop_, loop_.getInits()); }

  /// Runs the iteration that comes `lead` after the one at `index`, if there is one, and gives the next state. Past the
  /// slice's own values, the state has one for each that `issue` adds to `made`.
  SmallVector<Value> run(OpBuilder& builder, Value index, Value lead, ValueRange state, BackwardSlice::Issue issue,
                         const SmallVector<Value>& made = {});

  /// Makes the loop carry more values, and gives the new loop. `next` builds theirs for the following iteration.
  scf::ForOp carry(ValueRange first, function_ref<SmallVector<Value>(ValueRange carried)> next);

 private:
  scf::ForOp loop_;
  const BackwardSlice& slice_;
  SmallVector<int64_t> multiples_;
};

/// The loads and gathers that are in a loop, and in no other inside it.
SmallVector<Operation*> loads_in(scf::ForOp loop);

/// Whether a load reads the same elements in every iteration.
bool is_invariant(Operation* load, scf::ForOp loop);

bool has_products(Operation* op);

}  // namespace inlay::simt

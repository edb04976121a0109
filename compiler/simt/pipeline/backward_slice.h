// The scalars and the control flow that some loads depend on, of which a copy can run ahead of the program.
#pragma once

#include "analysis/aliasing.h"
#include "analysis/remarks.h"

namespace inlay::simt {

class BackwardSlice {
 public:
  /// `scope` is the kernel or one of its loops. What is defined outside it is there for the copy too.
  BackwardSlice(Operation* scope, const Accesses& accesses) : scope_(scope), accesses_(accesses) {}

  /// Adds what a load needs. If that takes a tile or memory that the kernel writes, it says so and adds nothing.
  MaybeObstacle add(tile::LoadOp load);

  /// Of values that correspond to an operation's results, those whose results are needed.
  SmallVector<Value> kept(Operation* owner, ValueRange values) const;

  /// Builds what a load is for, right after its `twin` in the copy.
  using Issue = function_ref<void(OpBuilder&, tile::LoadOp load, tile::LoadOp twin)>;

  /// Copies the part that is in a block of the scope. `copies` has those of the block's arguments, and gains the rest.
  void copy(Block& block, OpBuilder& builder, IRMapping& copies, Issue issue) const;

 private:
  struct Copier;

  bool need_place(Operation* op, SmallVector<Value>& work);
  bool need_sources(Value value, SmallVector<Value>& work);

  Operation* scope_;
  const Accesses& accesses_;
  llvm::SetVector<Value> values_;
  llvm::SetVector<Operation*> ops_;
};

/// The copies of values, or they themselves.
SmallVector<Value> copies_of(ValueRange values, const IRMapping& copies);

}  // namespace inlay::simt

// Which accesses to global memory must keep their order. `tile.view` states the rules.
#pragma once

#include "analysis/remarks.h"
#include "analysis/window.h"

namespace inlay {

/// The root of the view that `op` accesses; null if it accesses none.
tile::ViewOp accessed_root(Operation* op);

bool writes_memory(Operation* access);

/// Whether every access through one must stay in order with those through the other.
bool same_origin(tile::ViewOp a, tile::ViewOp b);

/// Whether a read through one must stay ahead of a write through the other.
bool may_be_same_tensor(tile::ViewOp a, tile::ViewOp b);

/// An atomic that keeps later accesses behind it, and one that keeps earlier accesses ahead of it.
bool acquires(Operation* op);
bool releases(Operation* op);

/// The accesses in a *scope*, which is a kernel or one of its loops.
class Accesses {
 public:
  explicit Accesses(Operation* scope);

  /// To reading as early as the start of the scope: a write of the same origin or an acquire that can come before.
  MaybeObstacle obstacle_to_early_read(Operation* load) const;

  /// Whether other threads may also read late: nothing in the scope writes what could be that tensor, or releases.
  bool is_constant(tile::ViewOp root) const;

  /// Whether a write may lag behind the program: only earlier reads have its origin, and nothing releases.
  bool is_last(Operation* write) const;

 private:
  struct Uses {
    SmallVector<Operation*> all;
    Operation* first_write = nullptr;
  };

  bool can_precede(Operation* op, Operation* load) const;

  Operation* scope_;
  llvm::MapVector<tile::ViewOp, Uses> roots_;
  Operation* first_acquire_ = nullptr;
  bool releases_ = false;
};

}  // namespace inlay

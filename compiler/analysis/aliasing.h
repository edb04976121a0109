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

/// All the accesses of a kernel, by root.
class Accesses {
 public:
  explicit Accesses(func::FuncOp kernel);

  /// Reads may run ahead of a program that writes nothing of their origin, and synchronizes with no other.
  MaybeObstacle obstacle_to_early_reads(tile::ViewOp root) const;

  /// Whether reads may lag behind it too: it writes nothing that could be the same tensor.
  bool is_constant(tile::ViewOp root) const;

  /// Whether a write may lag behind the program: nothing else has its origin, and nothing synchronizes.
  bool is_alone(Operation* access) const;

 private:
  struct Uses {
    int64_t count = 0;
    bool written = false;
  };

  llvm::MapVector<tile::ViewOp, Uses> roots_;
  bool synchronizes_ = false;
};

}  // namespace inlay

// Decides which tiles are stored, and for how long.
//
// An elementwise or shape operation is *fused* if it has no loops of its own: its elements are computed inside the
// loops of whatever reads them. That is done where it repeats no work, or only cheap work:
//
//   %x = load            stored, like all that comes from memory, so no read is moved past a write
//   %m = reduce %x       stored
//   %d = subf %x, broadcast %m       fused
//   %e = exp %d          stored, because two nests of loops read it
//   %s = reduce %e       stored
//   store (divf %e, broadcast %s)    fused into the store
#pragma once

#include "dialect/tile.h"

namespace inlay::cpu {

class Fusion {
 public:
  explicit Fusion(func::FuncOp kernel);

  bool is_fused(Operation* op) const { return fused_.contains(op); }

  /// The stored results that nothing reads once `op` is done.
  ArrayRef<Value> dead_after(Operation* op) const;

 private:
  void measure(Operation* op);
  void choose(Block& block);
  void find_last_readers(Block& block);

  DenseMap<Operation*, int> cost_;  ///< Of one element, for the operations that could be fused.
  DenseSet<Operation*> fused_;
  DenseMap<Operation*, SmallVector<Value, 2>> dead_after_;
};

/// Whether a reshape does more than add and drop axes of extent 1. Its source is then stored.
bool regroups(tile::ReshapeOp op);

}  // namespace inlay::cpu

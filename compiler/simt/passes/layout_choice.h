// Chooses a layout for every tile of a kernel.
//
// Tiles that meet in an elementwise operation, or that control flow passes on, form a class with one layout.
// Products choose first, then accesses to memory, the largest first. Each choice spreads through reductions and
// shape operations to the classes that have none yet.
//
// *Cheap* tiles, those computed from scalars and coordinates alone, belong to no class: each user recomputes them.
#pragma once

#include <llvm/ADT/EquivalenceClasses.h>

#include "analysis/box.h"
#include "analysis/contiguity.h"
#include "simt/analysis/rearrangements.h"

namespace inlay::simt {

class LayoutChoice {
 public:
  /// `region` is a kernel, or the producer or the consumers of one.
  LayoutChoice(Region& region, Cta cta);

  bool is_cheap(Value tile) const { return cheap_depth_.contains(tile); }

  /// The layout of a tile's class; for a cheap tile, one that suits its shape.
  Layout of(Value tile) const;

  /// The layout in which a load or store should move `tile`: that of its class, unless that wastes the memory's lines.
  Layout for_access(Operation* access, Value tile);

  /// The layout in which threads copy a box to shared memory. That of its `reader`, if not null, spares a barrier.
  Layout for_copy(AsyncCopyOp copy, const Layout* reader);

  /// For an elementwise or indexed operation, or a scan, whose tiles have one layout.
  Layout for_all_tiles(Operation* op);

 private:
  Value kept_among(Operation* op) const;

  /// Whether an access in its class's `own` layout wastes too little of the memory's lines to be worth a conversion.
  bool suits_memory(Operation* access, const Layout& own, const Layout& best, int axis) const;
  Layout coalesced(const Contiguity& runs, Value tile, Operation* access) const;
  void classify(Operation* op);
  void unite(ValueRange values);

  /// Whether replicas would compute so many of the same functions that it is cheaper to convert their results.
  bool repeats_work(Value tile, const Layout& layout);
  void choose(Value tile, const Layout& layout);
  Layout coalesced(const Box& box, RankedTensorType tile) const;

  Cta cta_;
  IndexAnalysis indices_;
  DenseMap<Value, int> cheap_depth_;
  llvm::EquivalenceClasses<Value> classes_;
  DenseMap<Value, Layout> chosen_;  ///< By the class's leader.
};

/// Whether all of an operation's tiles have one layout.
inline bool has_one_layout(Operation* op) {
  return op->hasTrait<OpTrait::Elementwise>() ||
         isa<tile::GatherOp, tile::ScatterOp, tile::AtomicOp, tile::ScanOp, AsyncGatherOp>(op);
}

}  // namespace inlay::simt

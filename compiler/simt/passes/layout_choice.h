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
  LayoutChoice(func::FuncOp kernel, Cta cta);

  bool is_cheap(Value tile) const { return cheap_depth_.contains(tile); }

  /// The layout of a tile's class; for a cheap tile, one that suits its shape.
  Layout of(Value tile) const;

  /// The layout in which a load or store should move `tile`: that of its class, unless that wastes the memory's lines.
  Layout for_access(Operation* access, Value tile);

  /// For an elementwise or indexed operation, or a scan, whose tiles have one layout.
  Layout for_all_tiles(Operation* op);

 private:
  Value kept_among(Operation* op) const;
  Layout coalesced(const Contiguity& runs, Value tile) const;
  void classify(Operation* op);
  void unite(ValueRange values);
  void choose(Value tile, const Layout& layout);
  Layout coalesced(const Box& box, Value tile) const;

  Cta cta_;
  IndexAnalysis indices_;
  DenseMap<Value, int> cheap_depth_;
  llvm::EquivalenceClasses<Value> classes_;
  DenseMap<Value, Layout> chosen_;  ///< By the class's leader.
};

}  // namespace inlay::simt

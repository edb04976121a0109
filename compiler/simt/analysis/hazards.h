// Whether two accesses to global memory, made by all threads of a program, need a barrier between them.
#pragma once

#include "analysis/aliasing.h"
#include "analysis/box.h"
#include "dialect/simt.h"

namespace inlay::simt {

class Hazards {
 public:
  /// `later` may be `earlier` itself, in the next iteration of a loop.
  bool between(Operation* earlier, Operation* later);

  /// Whether a load or store always lands on one tile of a grid that covers its root, so that any two such boxes are
  /// the same or disjoint.
  bool is_on_grid(Operation* access);

 private:
  /// Whether any element that both touch is touched by one thread alone.
  bool stay_in_thread(Operation* a, Operation* b);
  const Box& box_of(Operation* access);

  IndexAnalysis indices_;
  std::map<Operation*, Box> boxes_;
};

}  // namespace inlay::simt

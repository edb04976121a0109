// What reductions and scans share: partial results, which are combined, shuffled and passed between warps.
#pragma once

#include "simt/lowering/shared.h"

namespace inlay::simt {

/// An element of each source. A combiner has no known identity, so a flag may follow that says whether they count.
using Partial = SmallVector<llvm::Value*, 2>;

class Combiner {
 public:
  /// `op` is a reduction or a scan.
  Combiner(Threads& threads, Operation* op) : threads_(threads), op_(op) {}

  /// Both have a flag, or neither.
  Partial operator()(const Partial& a, const Partial& b) const;

  /// What the thread holds of the sources, a partial for each register.
  SmallVector<Partial> sources() const;
  void set_results(ArrayRef<Partial> partials) const;

  Partial shuffled(const Partial& partial, int64_t mask) const;
  SmallVector<Partial> exchanged(const Exchange& exchange, ArrayRef<Partial> partials) const;

 private:
  Threads& threads_;
  Operation* op_;
};

SmallVector<Partial> by_register(ArrayRef<Registers> tiles);
Registers column(ArrayRef<Partial> partials, size_t index);

/// For remarks: how the elements along an axis meet.
std::string combining_text(const Layout& layout, int axis);

}  // namespace inlay::simt

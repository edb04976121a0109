// Where a thread's elements of an indexed access are, and whether they take part.
#pragma once

#include "analysis/contiguity.h"
#include "simt/lowering/threads.h"

namespace inlay::simt {

class ElementPointers {
 public:
  struct Element {
    llvm::Value* pointer;
    llvm::Value* takes_part;
  };
  using Access = function_ref<Registers(int64_t width, ArrayRef<Element> elements)>;

  ElementPointers(Threads& threads, Operation* access);

  /// Calls `access` with the width to use. Only the threads in which a mask or an edge cuts a vector pay for that.
  Registers by_width(Access access) const;

  /// Whether all of a thread's elements take part, if the ends of the indices' known ranges can tell. Otherwise null.
  llvm::Value* all_take_part() const;

  /// The same pointers, summed axis by axis, so that indices which all elements share are added once.
  Registers by_axis() const;

  void explain(Type element) const;

  int64_t vector() const { return vector_; }

 private:
  /// Reads one index for each vector, and a second one if its first element may lie apart from the others.
  SmallVector<Element> elements(bool is_regular) const;

  Threads& threads_;
  Operation* access_;
  Contiguity contiguity_;
  Layout layout_;
  int64_t vector_;
  SmallVector<Registers> indices_;
  Registers mask_;
};

}  // namespace inlay::simt

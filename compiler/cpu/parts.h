// Cuts a long kernel into functions of a bounded size.
//
// LLVM takes more than linear time in a function's length, above all to allocate registers. Tiles pass from one part to
// the next in scratch memory anyway, so a cut costs only a call.
#pragma once

#include "prelude.h"

namespace inlay::cpu {

class Parts {
 public:
  /// Follows a builder through one sequence of operations, whose blocks must lie in the order of their making.
  class Cutter {
   public:
    Cutter(Parts& parts, llvm::IRBuilderBase& builder);

    /// Between two operations: ends the part if it is long enough. `hidden` instructions will appear only in the back
    /// end.
    void may_cut(size_t hidden = 0);

   private:
    void start_part();

    Parts& parts_;
    llvm::IRBuilderBase& builder_;
    llvm::BasicBlock* first_ = nullptr;
    llvm::BasicBlock* counted_ = nullptr;  ///< `length_` is of the blocks before this one.
    size_t length_ = 0;
  };

  /// Moves each part to a function of its own.
  void outline();

 private:
  struct Part {
    llvm::BasicBlock *first, *last;
  };
  std::vector<Part> parts_;  ///< Inner ones first.
};

}  // namespace inlay::cpu

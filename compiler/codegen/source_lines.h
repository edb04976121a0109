// The user's lines as LLVM's debug information, which the back ends pass on to profilers.
#pragma once

#include "prelude.h"

namespace inlay {

/// From now on, the function's instructions keep their lines.
void keep_lines(llvm::Function& function, Location kernel);

/// While it lives, what the builder makes belongs to a line. It does nothing in a function that keeps none.
class AtLine {
 public:
  AtLine(llvm::IRBuilderBase& builder, Location at);
  AtLine(const AtLine&) = delete;
  AtLine& operator=(const AtLine&) = delete;
  ~AtLine() { builder_.SetCurrentDebugLocation(outer_); }

 private:
  llvm::IRBuilderBase& builder_;
  llvm::DebugLoc outer_;
};

}  // namespace inlay

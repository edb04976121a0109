// A kernel at one step of its way, as text whose lines are traced back to the user's.
#pragma once

#include "prelude.h"

namespace inlay {

struct Stage {
  /// From line `first` of the text on, which counts from 0, it comes from this line of the user's. Line 0 is none.
  struct Origin {
    int64_t first;
    std::string file;
    int64_t line;
  };

  static Stage of(func::FuncOp kernel);
  static Stage of(const llvm::Module& module);

  /// PTX or the CPU's assembly, whose `.file` and `.loc` directives give the origins.
  static Stage of_assembly(StringRef text);

  std::string text;
  std::vector<Origin> origins = {};
  std::string file = {};
};

}  // namespace inlay

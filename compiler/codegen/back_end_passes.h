// The passes of an LLVM back end, changed so that their time is linear in the length of a function, and no module
// depends on an earlier one.
#pragma once

#include <llvm/IR/LegacyPassManager.h>

#include "prelude.h"

namespace inlay {

/// Where to cut the blocks that are longer than any hot loop, so that their pieces are short.
SmallVector<llvm::Instruction*> cuts_in_long_blocks(llvm::Function& function);

class BackEndPasses final : public llvm::legacy::PassManager {
 public:
  void add(llvm::Pass* pass) override;
};

}  // namespace inlay

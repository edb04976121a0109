// The passes of an LLVM back end, changed so that their time is linear in the length of a function.
#pragma once

#include <llvm/IR/LegacyPassManager.h>

namespace inlay {

class BackEndPasses final : public llvm::legacy::PassManager {
 public:
  void add(llvm::Pass* pass) override;
};

}  // namespace inlay

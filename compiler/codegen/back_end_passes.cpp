#include "codegen/back_end_passes.h"

#include <llvm/Pass.h>
#include <llvm/PassInfo.h>

namespace inlay {
namespace {

/// These compare each address or sum with all before it. Only PTX has them, and `ptxas` does their work again.
constexpr llvm::StringLiteral omitted_passes[] = {"slsr", "nary-reassociate"};

/// Instructions are selected and scheduled a block at a time. The back end joins the pieces again at its end.
class SplitLongBlocks final : public llvm::FunctionPass {
 public:
  SplitLongBlocks() : FunctionPass(identity) {}

  bool runOnFunction(llvm::Function& function) override {
    const SmallVector<llvm::Instruction*> cuts = cuts_in_long_blocks(function);
    for (llvm::Instruction* cut : llvm::reverse(cuts)) cut->getParent()->splitBasicBlock(cut);
    return !cuts.empty();
  }

 private:
  static inline char identity = 0;
};

}  // namespace

SmallVector<llvm::Instruction*> cuts_in_long_blocks(llvm::Function& function) {
  constexpr size_t longest_block = 4096, piece = 512;
  SmallVector<llvm::Instruction*> cuts;
  for (llvm::BasicBlock& block : function) {
    if (block.size() <= longest_block) continue;
    for (auto [index, instruction] : llvm::enumerate(llvm::make_range(block.getFirstNonPHIIt(), block.end()))) {
      if (index % piece == piece - 1) cuts.push_back(&instruction);
    }
  }
  return cuts;
}

void BackEndPasses::add(llvm::Pass* pass) {
  std::unique_ptr<llvm::Pass> owned(pass);
  const llvm::PassInfo* info = llvm::Pass::lookupPassInfo(pass->getPassID());
  const StringRef name = info ? info->getPassArgument() : "";
  if (!llvm::is_contained(omitted_passes, name)) PassManager::add(owned.release());
  if (name == "codegenprepare") PassManager::add(new SplitLongBlocks);  // The last pass that would join them.
}

}  // namespace inlay

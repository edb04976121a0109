#include "nvidia/emit/long_kernels.h"

#include <llvm/Analysis/CFG.h>

#include "codegen/back_end_passes.h"

namespace inlay::nvidia {
namespace {

constexpr size_t most_unrolled_loops = 24;

/// Whether the next instruction of the tensor cores, if any, continues a product that has begun.
bool is_within_wgmma(llvm::Instruction* at) {
  for (; at; at = at->getNextNode()) {
    auto* call = dyn_cast<llvm::CallInst>(at);
    const StringRef text =
        call && call->isInlineAsm() ? cast<llvm::InlineAsm>(call->getCalledOperand())->getAsmString() : "";
    if (text.starts_with("wgmma.")) return !text.starts_with("wgmma.fence");
  }
  return false;
}

/// `ptxas` schedules a block at a time, and joins blocks wherever it can. An exit that is never taken keeps them apart.
void cut_long_blocks(llvm::Function& kernel, llvm::Value* positive, bool has_warpgroups) {
  int64_t impossible = 0;
  for (llvm::Instruction* cut : cuts_in_long_blocks(kernel)) {
    while (has_warpgroups && is_within_wgmma(cut)) cut = cut->getNextNode();
    llvm::IRBuilder<> builder(cut);
    auto* type = llvm::FunctionType::get(builder.getVoidTy(), {builder.getInt1Ty()}, false);
    builder.CreateCall(llvm::InlineAsm::get(type, "@$0 exit;", "b", /*hasSideEffects=*/true),
                       builder.CreateICmpEQ(positive, llvm::ConstantInt::getSigned(positive->getType(), --impossible)));
  }
}

}  // namespace

void ease_assembly(llvm::Function& kernel, llvm::Value* positive, bool has_warpgroups) {
  cut_long_blocks(kernel, positive, has_warpgroups);
  SmallVector<std::pair<const llvm::BasicBlock*, const llvm::BasicBlock*>> loops;
  llvm::FindFunctionBackedges(kernel, loops);
  if (loops.size() > most_unrolled_loops) kernel.getParent()->appendModuleInlineAsm(R"(.pragma "nounroll";)");
}

}  // namespace inlay::nvidia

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

/// Tiles are computed an operation at a time, which keeps all of each one live. `ptxas` undoes that only over a short
/// distance. So this moves a run of pure instructions before `end`, one element's chain after another.
void order_by_chains(ArrayRef<llvm::Instruction*> run, llvm::Instruction* end) {
  constexpr unsigned most_uses_in_a_chain = 8;
  constexpr int64_t least_chains = 32;  // Fewer fit the registers side by side, and `ptxas` is slower with long ones.
  llvm::SmallPtrSet<llvm::Value*, 32> waiting(llvm::from_range, run);
  auto is_waiting = [&](llvm::Value* operand) { return waiting.contains(operand); };
  auto starts_chain = [&](llvm::Instruction* each) { return llvm::none_of(each->operands(), is_waiting); };
  if (llvm::count_if(run, starts_chain) < least_chains) return;

  SmallVector<llvm::Value*> wanted(llvm::reverse(run)), needed;
  while (!wanted.empty()) {
    for (needed.push_back(wanted.pop_back_val()); !needed.empty();) {
      if (!waiting.contains(needed.back())) {
        needed.pop_back();
        continue;
      }
      auto* next = cast<llvm::Instruction>(needed.back());
      if (const auto* operand = llvm::find_if(next->operands(), is_waiting); operand != next->op_end()) {
        needed.push_back(*operand);
        continue;
      }
      next->moveBefore(end->getIterator());
      waiting.erase(next);
      if (!next->hasNUsesOrMore(most_uses_in_a_chain)) llvm::append_range(wanted, next->users());
    }
  }
}

void order_long_runs(llvm::Function& kernel) {
  constexpr size_t longest_run = 1024;
  for (llvm::BasicBlock& block : kernel) {
    SmallVector<llvm::Instruction*> run;
    for (llvm::Instruction& each : llvm::make_range(block.getFirstNonPHIIt(), block.end())) {
      if (!each.isTerminator() && !each.mayReadOrWriteMemory() && !each.mayHaveSideEffects()) {
        run.push_back(&each);
        continue;
      }
      if (run.size() > longest_run) order_by_chains(run, &each);
      run.clear();
    }
  }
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
  order_long_runs(kernel);
  cut_long_blocks(kernel, positive, has_warpgroups);
  SmallVector<std::pair<const llvm::BasicBlock*, const llvm::BasicBlock*>> loops;
  llvm::FindFunctionBackedges(kernel, loops);
  if (loops.size() > most_unrolled_loops) kernel.getParent()->appendModuleInlineAsm(R"(.pragma "nounroll";)");
}

}  // namespace inlay::nvidia

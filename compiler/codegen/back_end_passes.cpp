#include "codegen/back_end_passes.h"

#include <llvm/CodeGen/MachineFunction.h>
#include <llvm/CodeGen/MachineModuleInfo.h>
#include <llvm/Pass.h>
#include <llvm/PassInfo.h>
#include <llvm/Target/TargetMachine.h>

#include <mutex>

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

/// The SPIR-V back end never forgets the labels of a machine function, and knows them by its address. One that lay
/// where an earlier one did would get those, and so an ID twice.
class PlaceAtNewAddress final : public llvm::FunctionPass {
 public:
  PlaceAtNewAddress() : FunctionPass(identity) {}

  void getAnalysisUsage(llvm::AnalysisUsage& usage) const override {
    usage.addRequired<llvm::MachineModuleInfoWrapperPass>();
    usage.setPreservesAll();
  }

  bool runOnFunction(llvm::Function& function) override {
    llvm::MachineModuleInfo& module = getAnalysis<llvm::MachineModuleInfoWrapperPass>().getMMI();
    const llvm::TargetSubtargetInfo& subtarget = *module.getTarget().getSubtargetImpl(function);
    std::unique_ptr<llvm::MachineFunction> made(new (new_address()) llvm::MachineFunction(
        function, module.getTarget(), subtarget, module.getContext(), count_++));
    made->initTargetMachineFunctionInfo(subtarget);
    module.insertFunction(function, std::move(made));
    return false;
  }

 private:
  /// An address that comes up again stays allocated, so that it does not come up a third time.
  static void* new_address() {
    static std::mutex mutex;
    static auto& used = *new llvm::DenseSet<void*>;
    const std::scoped_lock lock(mutex);
    while (true) {
      if (void* address = ::operator new(sizeof(llvm::MachineFunction)); used.insert(address).second) return address;
    }
  }

  static inline char identity = 0;
  unsigned count_ = 0;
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
  if (name == "irtranslator") PassManager::add(new PlaceAtNewAddress);  // Only SPIR-V is selected that way.
  if (!llvm::is_contained(omitted_passes, name)) PassManager::add(owned.release());
  if (name == "codegenprepare") PassManager::add(new SplitLongBlocks);  // The last pass that would join them.
}

}  // namespace inlay

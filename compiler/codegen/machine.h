// An LLVM module, with the optimizer and the back end that iteration it into code for one processor.
//
//     auto unit = MachineModule::create(kernel.getLoc(), {"nvptx64-nvidia-cuda", "sm_90a", "+ptx83"});
//     ... build unit->module() ...
//     if (failed(unit->optimize("default<O3>"))) return failure();
//     FailureOr<std::string> ptx = unit->assembly();
//
// Whatever LLVM complains of, fatal errors included, becomes an MLIR error at the given location.
#pragma once

#include "prelude.h"

namespace inlay {

struct Processor {
  std::string triple;
  std::string name;
  std::string features;
  llvm::CodeGenOptLevel effort = llvm::CodeGenOptLevel::Default;
};

/// Makes LLVM's back ends for the host, PTX and SPIR-V known. Any thread may call it, any number of times.
void register_back_ends();

/// For what LLVM takes from its command line alone. This copy of LLVM is ours, and so is that. Once for each option.
void set_llvm_option(StringRef name, StringRef value);

class MachineModule {
 public:
  /// Null, after an error, if there is no such back end.
  static std::unique_ptr<MachineModule> create(Location at, const Processor& processor);

  llvm::LLVMContext& context() { return *context_; }
  llvm::Module& module() { return *module_; }
  llvm::TargetMachine& machine() { return *machine_; }

  /// Verifies the module, then runs a pipeline that is written as for `opt -passes=`.
  LogicalResult optimize(StringRef pipeline);

  /// Both leave the module as it is.
  FailureOr<std::string> assembly() { return emit(llvm::CodeGenFileType::AssemblyFile); }
  FailureOr<std::string> object() { return emit(llvm::CodeGenFileType::ObjectFile); }

 private:
  MachineModule(Location at, std::unique_ptr<llvm::TargetMachine> machine);
  FailureOr<std::string> emit(llvm::CodeGenFileType type);
  LogicalResult guarded(function_ref<void()> work);

  Location at_;
  std::string errors_;
  std::unique_ptr<llvm::TargetMachine> machine_;
  std::unique_ptr<llvm::LLVMContext> context_;
  std::unique_ptr<llvm::Module> module_;
};

}  // namespace inlay

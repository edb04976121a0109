#include "codegen/machine.h"

#include <csetjmp>
#include <mutex>

#include <llvm/Analysis/TargetLibraryInfo.h>
#include <llvm/IR/DiagnosticInfo.h>
#include <llvm/IR/DiagnosticPrinter.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Support/BuryPointer.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/PrettyStackTrace.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Transforms/Utils/Cloning.h>

#include "codegen/back_end_passes.h"

namespace inlay {
namespace {

/// Where a fatal error on this thread goes. LLVM ends the process if its handler returns, and cannot be unwound.
struct Escape {
  std::jmp_buf target;
  std::string* errors;
};
thread_local Escape* escape = nullptr;

void on_fatal_error(void*, const char* reason, bool) {
  if (!escape) {
    llvm::errs() << "inlay: LLVM failed: " << reason << "\n";
    return;
  }
  *escape->errors += reason;
  std::longjmp(escape->target, 1);
}

void on_diagnostic(const llvm::DiagnosticInfo* diagnostic, void* errors) {
  if (diagnostic->getSeverity() != llvm::DS_Error) return;
  llvm::raw_string_ostream stream(*static_cast<std::string*>(errors));
  llvm::DiagnosticPrinterRawOStream printer(stream);
  diagnostic->print(printer);
}

}  // namespace

void set_llvm_option(StringRef name, StringRef value) {
  llvm::cl::getRegisteredOptions()[name]->addOccurrence(0, name, value);
}

void register_back_ends() {
  static std::once_flag once;
  std::call_once(once, [] {
    llvm::InitializeNativeTarget();
    llvm::InitializeNativeTargetAsmPrinter();
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    LLVMInitializeSPIRVTargetInfo();
    LLVMInitializeSPIRVTarget();
    LLVMInitializeSPIRVTargetMC();
    LLVMInitializeSPIRVAsmPrinter();
    llvm::install_fatal_error_handler(on_fatal_error);
    // `codegenprepare` starts over after each change to the flow of control, except in functions of more blocks.
    set_llvm_option("cgpp-huge-func", "0");
  });
}

std::unique_ptr<MachineModule> MachineModule::create(Location at, const Processor& processor) {
  register_back_ends();
  llvm::Triple triple(processor.triple);
  std::string error;
  const llvm::Target* target = llvm::TargetRegistry::lookupTarget(triple, error);
  if (!target) {
    emitError(at) << "LLVM: " << error;
    return nullptr;
  }
  std::unique_ptr<llvm::TargetMachine> machine(target->createTargetMachine(
      triple, processor.name, processor.features, {}, llvm::Reloc::PIC_, std::nullopt, processor.effort));
  return std::unique_ptr<MachineModule>(new MachineModule(at, std::move(machine)));
}

MachineModule::MachineModule(Location at, std::unique_ptr<llvm::TargetMachine> machine)
    : at_(at),
      machine_(std::move(machine)),
      context_(std::make_unique<llvm::LLVMContext>()),
      module_(std::make_unique<llvm::Module>("inlay", *context_)) {
  context_->setDiagnosticHandlerCallBack(on_diagnostic, &errors_);
  module_->setTargetTriple(machine_->getTargetTriple());
  module_->setDataLayout(machine_->createDataLayout());
}

LogicalResult MachineModule::guarded(function_ref<void()> work) {
  const void* stack_trace = llvm::SavePrettyStackState();
  Escape here{.errors = &errors_};
  escape = &here;
  if (setjmp(here.target) == 0) {
    work();
  } else {
    // Abandoned passes still point into these.
    llvm::RestorePrettyStackState(stack_trace);
    llvm::BuryPointer(std::move(module_));
    llvm::BuryPointer(std::move(context_));
  }
  escape = nullptr;
  if (errors_.empty()) return success();
  return emitError(at_) << "LLVM: " << StringRef(errors_).trim();
}

LogicalResult MachineModule::optimize(StringRef pipeline) {
  return guarded([&] {
    llvm::raw_string_ostream errors(errors_);
    if (llvm::verifyModule(*module_, &errors)) return;

    llvm::LoopAnalysisManager loops;
    llvm::FunctionAnalysisManager functions;
    llvm::CGSCCAnalysisManager calls;
    llvm::ModuleAnalysisManager modules;
    llvm::PassBuilder builder(machine_.get());
    builder.registerModuleAnalyses(modules);
    builder.registerCGSCCAnalyses(calls);
    builder.registerFunctionAnalyses(functions);
    builder.registerLoopAnalyses(loops);
    builder.crossRegisterProxies(loops, functions, calls, modules);

    llvm::ModulePassManager passes;
    if (llvm::Error error = builder.parsePassPipeline(passes, pipeline))
      errors << toString(std::move(error));
    else
      passes.run(*module_, modules);
  });
}

FailureOr<std::string> MachineModule::emit(llvm::CodeGenFileType type) {
  llvm::SmallString<0> code;
  LogicalResult result = guarded([&] {
    std::unique_ptr<llvm::Module> copy = llvm::CloneModule(*module_);
    llvm::raw_svector_ostream stream(code);
    // A machine that has written SPIR-V keeps pointers into that module, so each file gets a machine of its own.
    const std::unique_ptr<llvm::TargetMachine> machine(machine_->getTarget().createTargetMachine(
        machine_->getTargetTriple(), machine_->getTargetCPU(), machine_->getTargetFeatureString(), machine_->Options,
        machine_->getRelocationModel(), machine_->getCodeModel(), machine_->getOptLevel()));
    BackEndPasses passes;
    passes.add(new llvm::TargetLibraryInfoWrapperPass(machine_->getTargetTriple()));
    if (machine->addPassesToEmitFile(passes, stream, nullptr, type))
      errors_ = "the back end cannot write such a file";
    else
      passes.run(*copy);
  });
  if (failed(result)) return failure();
  return std::string(code);
}

}  // namespace inlay

#include "cpu/cpu.h"

#include <llvm/TargetParser/Host.h>
#include <llvm/TargetParser/SubtargetFeature.h>

#include "codegen/machine.h"
#include "codegen/source_lines.h"
#include "cpu/program.h"

namespace inlay {
namespace {

// The loops are vectorized and blocked already, which leaves LLVM only the cleaning up.
constexpr llvm::StringLiteral pipeline =
    "function(early-cse,instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(licm),early-cse,adce)";

Processor host_processor() {
  llvm::SubtargetFeatures features;
  for (const auto& feature : llvm::sys::getHostCPUFeatures()) features.AddFeature(feature.first(), feature.second);
  return {llvm::sys::getProcessTriple(), llvm::sys::getHostCPUName().str(), features.getString()};
}

cpu::VectorRegisters registers_of(const Processor& processor) {
  StringRef features = processor.features;
  if (features.contains("+avx512f")) return {.count = 32, .bytes = 64};
  if (features.contains("+avx")) return {.count = 16, .bytes = 32};
  return {.count = llvm::Triple(processor.triple).isX86() ? 16 : 32, .bytes = 16};
}

/// Atomics and reports show the order of programs. Loops over tiles make their lengths differ, and an author may then
/// have put the long ones first.
bool is_unordered(func::FuncOp kernel) {
  auto needs_order = [](Operation* op) {
    const bool has_tiles = llvm::any_of(op->getOperands(), tile::is_tile);
    return isa<tile::AtomicOp, tile::ReportOp>(op) || (has_tiles && op->getParentOfType<LoopLikeOpInterface>());
  };
  return !kernel.walk([&](Operation* op) { return needs_order(op) ? WalkResult::interrupt() : WalkResult::advance(); })
              .wasInterrupted();
}

/// Builds an `InlayCpuEntry`: a loop over programs.
LogicalResult build_entry(Compilation& compilation, llvm::Module& module, cpu::VectorRegisters registers) {
  cpu::LoopBuilder builder(module.getContext());
  llvm::Type* i64 = builder.getInt64Ty();
  auto* type = llvm::FunctionType::get(builder.getVoidTy(), {builder.getPtrTy(), i64, i64, builder.getPtrTy()}, false);
  auto* entry = llvm::Function::Create(type, llvm::Function::ExternalLinkage, compilation.plan.entry, module);
  entry->setDoesNotThrow();
  if (compilation.options.keep_lines) keep_lines(*entry, compilation.kernel.getLoc());
  llvm::Value* slots = entry->getArg(0);
  llvm::Value* first = entry->getArg(1);
  llvm::Value* last = entry->getArg(2);
  builder.SetInsertPoint(llvm::BasicBlock::Create(module.getContext(), "entry", entry));

  cpu::Program program(compilation.kernel, builder, registers, slots, entry->getArg(3));
  if (compilation.options.check) program.check_into(compilation.plan.checks, slots);
  builder.when(builder.CreateICmpSLT(first, last),
               [&] { builder.count(first, last, 1, [&](llvm::Value* number) { program.emit(number); }); });
  builder.CreateRetVoid();
  program.finish();
  compilation.plan.scratch_bytes = program.scratch_bytes();
  return failure(program.failed());
}

}  // namespace

LogicalResult compile_for_cpu(Compilation& compilation) {
  static const Processor host = host_processor();
  std::unique_ptr<MachineModule> unit = MachineModule::create(compilation.kernel.getLoc(), host);
  if (!unit) return failure();

  // A kernel may be called "tanh", and must not stand in for the C library's.
  compilation.plan.entry.insert(0, "inlay_");
  compilation.plan.is_unordered = is_unordered(compilation.kernel);
  if (failed(build_entry(compilation, unit->module(), registers_of(host)))) return failure();
  compilation.add_stage("loops.ll", unit->module());
  if (failed(unit->optimize(pipeline))) return failure();
  compilation.add_stage("optimized.ll", unit->module());

  FailureOr<std::string> object = unit->object();
  if (failed(object)) return failure();
  compilation.image = std::move(*object);
  if (compilation.options.keep_stages) {
    FailureOr<std::string> assembly = unit->assembly();
    if (failed(assembly)) return failure();
    compilation.add_final_stage("kernel.s", Stage::of_assembly(*assembly));
  }
  return success();
}

}  // namespace inlay

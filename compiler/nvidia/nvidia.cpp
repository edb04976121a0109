#include "nvidia/nvidia.h"

#include "codegen/machine.h"
#include "codegen/source_lines.h"
#include "nvidia/emit/cuda_threads.h"
#include "nvidia/emit/long_kernels.h"
#include "nvidia/passes/passes.h"
#include "passes/passes.h"
#include "simt/analysis/buffers.h"
#include "simt/analysis/clusters.h"

namespace inlay {
namespace {

using namespace nvidia;

constexpr int64_t tensor_map_bytes = 128, tensor_map_alignment = 64;

// The code is unrolled and vectorized already, and ptxas schedules it, which leaves LLVM only the cleaning up.
// Hoisting is left to ptxas too, since it knows when registers are short.
constexpr llvm::StringLiteral pipeline =
    "always-inline,globaldce,"
    "function(nvvm-intr-range,sroa,early-cse,simplifycfg,instcombine<no-verify-fixpoint>,early-cse,"
    "simplifycfg,adce)";

LogicalResult split_programs(func::FuncOp kernel) {
  return instructions_of(kernel).has_clusters ? simt::split_programs(kernel) : success();
}

/// Once an MMA has been given scales, it cannot fall back on converted operands. So a copy of the kernel goes first.
LogicalResult try_block_scales(func::FuncOp kernel) {
  if (!kernel.walk([](tile::BlockScaledOp) { return WalkResult::interrupt(); }).wasInterrupted()) return success();
  auto reaches_tcgen05 = [&] {
    const ScopedDiagnosticHandler silence(kernel.getContext(), [](Diagnostic&) {});
    const OwningOpRef<ModuleOp> module = ModuleOp::create(kernel.getLoc());
    func::FuncOp copy = kernel.clone();
    module.get().push_back(copy);
    for (const KernelPass& pass : nvidia_passes().drop_front()) {
      if (failed(pass.run(copy))) return false;
      if (pass.run == use_tcgen05) break;
    }
    return true;
  };
  if (instructions_of(kernel).has_tcgen05 && reaches_tcgen05()) return success();
  drop_block_scales(kernel);
  fold(kernel);
  return success();
}

/// Its parameters are the slots, the grid and the tensor maps.
llvm::Function* declare_kernel(llvm::Module& module, const Plan& plan) {
  llvm::LLVMContext& context = module.getContext();
  SmallVector<llvm::Type*> parameters(plan.slots + 3, llvm::Type::getInt64Ty(context));
  parameters.append(plan.tensor_maps.size(), llvm::PointerType::get(context, 0));
  auto* type = llvm::FunctionType::get(llvm::Type::getVoidTy(context), parameters, false);
  auto* function = llvm::Function::Create(type, llvm::Function::ExternalLinkage, plan.entry, module);
  function->setCallingConv(llvm::CallingConv::PTX_Kernel);
  function->setConvergent();
  function->setDoesNotThrow();
  for (llvm::Argument& map : llvm::drop_begin(function->args(), plan.slots + 3)) {
    llvm::AttrBuilder attributes(context);
    attributes.addByValAttr(llvm::ArrayType::get(llvm::Type::getInt8Ty(context), tensor_map_bytes));
    map.addAttrs(attributes.addAlignmentAttr(tensor_map_alignment).addAttribute("nvvm.grid_constant"));
  }
  return function;
}

LogicalResult emit_threads(Compilation& compilation, llvm::Module& module) {
  const InstructionSet& instructions = instructions_of(compilation.kernel);
  Plan& plan = compilation.plan;
  plan.tensor_maps = plan_tensor_maps(compilation.kernel);
  llvm::Function* function = declare_kernel(module, plan);
  if (compilation.options.keep_lines) keep_lines(*function, compilation.kernel.getLoc());
  const auto parameters = llvm::map_to_vector(function->args(), [](llvm::Value& parameter) { return &parameter; });

  llvm::IRBuilder<> builder(llvm::BasicBlock::Create(module.getContext(), "entry", function));
  const AtLine line(builder, compilation.kernel.getLoc());
  CudaArithmetic arithmetic(builder, instructions);
  CudaThreads threads(compilation.kernel, arithmetic, ArrayRef(parameters).drop_front(plan.slots + 3));
  threads.open_mailboxes();
  threads.open_own_rings();
  // A kernel with a producer first sets up its rings.
  plan.dependent_launch = instructions.has_dependent_launch;
  if (plan.dependent_launch && !simt::warp_specialize_of(compilation.kernel)) threads.wait_before_first_effect();
  if (failed(threads.emit_kernel(ArrayRef(parameters).take_front(plan.slots + 3)))) return failure();
  builder.CreateRetVoid();

  for (auto [source, name] : threads.callees) compilation.callees.emplace_back(name, source);
  plan.threads =
      (simt::consumer_warps(compilation.kernel) + RegisterBudget(compilation.kernel).producer_warps) * warp_lanes;
  plan.cluster = simt::cluster_of(compilation.kernel);
  plan.is_persistent = simt::is_persistent(compilation.kernel);
  plan.splits_programs = compilation.kernel->hasAttr(simt::split_attribute);
  plan.shared_bytes = simt::SharedRange::of(compilation.kernel).bytes;
  function->addFnAttr("nvvm.reqntid", std::to_string(plan.threads));
  // Only with this does a kernel start with all the SM's registers, which the producer then hands on.
  if (plan.threads > threads.cta.threads())
    function->addFnAttr("nvvm.minctasm", std::to_string(simt::ctas_of(compilation.kernel)));
  return success();
}

}  // namespace

ArrayRef<KernelPass> nvidia_passes() {
  static constexpr KernelPass passes[] = {
      {"try-block-scales", try_block_scales},
      {"split-programs", split_programs},
      {"carry-offsets", simt::carry_offsets},
      {"guard-masks", guard_masks},
      {"narrow-arithmetic", narrow_arithmetic},
      {"swap-operands", swap_operands},
      {"split-dots", split_dots},
      {"use-wgmma", use_wgmma},
      {"use-mma-sync", use_mma_sync},
      {"use-vector-atomics", use_vector_atomics},
      {"choose-warps", simt::choose_warps},
      {"rotate-loops", rotate_loops},
      {"load-tables", load_tables},
      {"widen-scalar-loads", widen_scalar_loads},
      {"pipeline-loads", pipeline_loads},
      {"multicast-loads", multicast_loads},
      {"speculate-tma", speculate_tma},
      {"use-tcgen05", use_tcgen05},
      {"assign-layouts", simt::assign_layouts},
      {"use-shuffles", use_shuffles},
      {"defer-sums", simt::defer_sums},
      {"prefetch-to-registers", prefetch_to_registers},
      {"batch-loads", batch_loads},
      {"use-tma-stores", use_tma_stores},
      {"prefetch-epilogues", prefetch_epilogues},
      {"make-persistent", make_persistent},
      {"choose-occupancy", choose_occupancy},
      {"allocate-tensor-memory", allocate_tensor_memory},
      {"allocate-shared", simt::allocate_shared},
      {"insert-barriers", simt::insert_barriers},
      {"merge-rings", merge_rings},
      {"overlap-mmas", overlap_mmas},
      {"delay-mma-waits", delay_mma_waits},
      {"overlap-iterations", overlap_iterations},
      {"sink-mma-waits", sink_mma_waits},
      {"alternate-tiles", alternate_tiles},
  };
  return passes;
}

LogicalResult compile_for_nvidia(Compilation& compilation) {
  const StringRef target = compilation.options.target;
  const compiler::Architecture* architecture = compiler::find_architecture(target);
  if (!architecture) return compilation.kernel.emitError("there is no target '") << target << "'";
  if (failed(compilation.run(nvidia_passes()))) return failure();

  std::unique_ptr<MachineModule> unit =
      MachineModule::create(compilation.kernel.getLoc(), {"nvptx64-nvidia-cuda", std::string(architecture->ptx_target),
                                                          std::string(architecture->instructions.ptx_version)});
  if (!unit || failed(emit_threads(compilation, unit->module()))) return failure();
  compilation.add_stage("threads.ll", unit->module());
  if (failed(unit->optimize(pipeline))) return failure();
  llvm::Function& function = *unit->module().getFunction(compilation.plan.entry);
  ease_assembly(function, /*the grid's first size*/ function.getArg(compilation.plan.slots),
                has_wgmma(compilation.kernel));
  compilation.add_stage("optimized.ll", unit->module());

  FailureOr<std::string> ptx = unit->assembly();
  if (failed(ptx)) return failure();
  compilation.add_final_stage("kernel.ptx", Stage::of_assembly(*ptx));
  compilation.image = std::move(*ptx);
  return success();
}

}  // namespace inlay

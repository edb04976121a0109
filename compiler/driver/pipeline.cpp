#include "driver/pipeline.h"

#include "cpu/cpu.h"
#include "dialect/simt.h"
#include "nvidia/nvidia.h"
#include "passes/passes.h"
#include "spirv/spirv.h"

namespace inlay {
namespace {

constexpr KernelPass first_passes[] = {{"simplify", simplify}};

LogicalResult require_tile_ir(func::FuncOp kernel) {
  const WalkResult walk = kernel.walk([](Operation* op) -> WalkResult {
    if (!isa<simt::SimtDialect>(op->getDialect())) return WalkResult::advance();
    return op->emitOpError("is from a late stage: a compilation starts from tile IR");
  });
  return walk.wasInterrupted() ? failure() : simt::require_no_layouts(kernel);
}

}  // namespace

DialectRegistry stage_dialects() {
  DialectRegistry registry;
  registry.insert<arith::ArithDialect, func::FuncDialect, math::MathDialect, scf::SCFDialect, tile::TileDialect,
                  simt::SimtDialect>();
  return registry;
}

SmallVector<KernelPass> all_passes() {
  SmallVector<KernelPass> passes(hopper_passes());
  for (const KernelPass& pass : warp_passes()) {
    if (!llvm::is_contained(llvm::map_range(passes, [](KernelPass known) { return known.name; }), pass.name))
      passes.push_back(pass);
  }
  llvm::append_range(passes, spirv_passes());
  llvm::append_range(passes, first_passes);
  return passes;
}

LogicalResult compile(Compilation& compilation) {
  compilation.add_stage("traced.mlir", [&](llvm::raw_ostream& stream) { stream << compilation.kernel << "\n"; });
  if (failed(require_tile_ir(compilation.kernel)) || failed(compilation.run(first_passes))) return failure();
  StringRef target = compilation.options.target;
  if (target == "cpu") return compile_for_cpu(compilation);
  if (target.starts_with("sm_")) return compile_for_nvidia(compilation);
  if (target == "spirv" || target == "pvc") return compile_for_spirv(compilation);
  return compilation.kernel.emitError("there is no target '") << target << "'";
}

}  // namespace inlay

#include "driver/pipeline.h"

#include "cpu/cpu.h"
#include "dialect/tile.h"
#include "passes/passes.h"

namespace inlay {
namespace {

constexpr KernelPass first_passes[] = {{"simplify", simplify}};

}  // namespace

DialectRegistry stage_dialects() {
  DialectRegistry registry;
  registry.insert<arith::ArithDialect, func::FuncDialect, math::MathDialect, scf::SCFDialect, tile::TileDialect>();
  return registry;
}

SmallVector<KernelPass> all_passes() { return llvm::to_vector(first_passes); }

LogicalResult compile(Compilation& compilation) {
  compilation.add_stage("traced.mlir", [&](llvm::raw_ostream& stream) { stream << compilation.kernel << "\n"; });
  if (failed(compilation.run(first_passes))) return failure();
  StringRef target = compilation.options.target;
  if (target == "cpu") return compile_for_cpu(compilation);
  return compilation.kernel.emitError("there is no target '") << target << "'";
}

}  // namespace inlay

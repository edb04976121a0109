// Says how many CTAs of a kernel with a producer should share an SM, as far as their registers go. `allocate-shared`
// then asks the same of shared memory.
//
// One CTA's epilogue, and the latencies in a short loop, hide behind the others' work. A kernel that loops over its
// tiles does that by itself, and has the SM alone.
#include "nvidia/passes/passes.h"
#include "simt/analysis/buffers.h"
#include "simt/analysis/registers.h"

namespace inlay::nvidia {
namespace {

using namespace simt;

constexpr int64_t most_ctas = 4;

/// What a thread needs beside its tiles.
int64_t hidden_registers(WarpSpecializeOp split) {
  constexpr int64_t of_library_functions = 24;
  int64_t most = 0;
  split.getConsumers().walk([&](Operation* op) {
    if (auto mma = dyn_cast<MmaOp>(op); mma && promotes_accumulator(mma))
      most = std::max(most, std::min(words_of(mma), promoted_columns / 2));
    if (isa<math::MathDialect>(op->getDialect()) || isa<arith::DivFOp, tile::CallOp>(op))
      most = std::max(most, of_library_functions);
  });
  return working_registers + most;
}

bool is_persistent(WarpSpecializeOp split) {
  auto find = [](ConsumerWaitOp wait) {
    auto loop = wait->getParentOfType<LoopLikeOpInterface>();
    return loop && loop->getParentOfType<LoopLikeOpInterface>() ? WalkResult::interrupt() : WalkResult::advance();
  };
  return split.walk(find).wasInterrupted();
}

}  // namespace

LogicalResult choose_occupancy(func::FuncOp kernel) {
  if (failed(require_layouts(kernel))) return failure();
  for (WarpSpecializeOp split : kernel.getOps<WarpSpecializeOp>()) {
    const int64_t registers = register_pressure(split.getConsumers().front()) + hidden_registers(split);
    split.setRegisters(registers);

    const int64_t warps = cta_of(kernel).warps + producer_cta(split).warps;
    int64_t ctas = is_persistent(split) ? 1 : most_ctas;
    while (ctas > 1 && registers_for(ctas, warps) < registers) --ctas;
    kernel->setAttr(ctas_attribute, Builder(kernel).getI64IntegerAttr(ctas));
  }
  return success();
}

}  // namespace inlay::nvidia

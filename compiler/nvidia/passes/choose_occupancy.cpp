// Says how many CTAs of a kernel with a producer should share an SM, as far as their registers go. `allocate-shared`
// then asks the same of shared memory.
//
// One CTA's epilogue, and the latencies in a short loop, hide behind the others' work. A kernel that loops over its
// tiles has the SM alone. If one warpgroup holds its whole tile, it gets a second, to hide the epilogues of the first.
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
    if (is_function(op)) most = std::max(most, of_library_functions);
  });
  return working_registers + most;
}

int64_t pressure_of_mma_loops(WarpSpecializeOp split) {
  int64_t most = 0;
  split.walk([&](scf::ForOp loop) {
    if (!loop.getOps<MmaOp>().empty()) most = std::max(most, register_pressure(*loop.getBody()));
  });
  return most;
}

/// Whether a single warpgroup keeps the tensor cores busy, and has too large an accumulator to share its SM.
bool fills_tensor_cores(WarpSpecializeOp split) {
  constexpr int64_t least_accumulator = 96;
  int64_t accumulator = 0;
  const WalkResult walk = split.walk([&](MmaOp mma) {
    accumulator += words_of(mma);
    const bool is_plain = is_asynchronous(mma) && producers_ring(mma.getLhs()) && producers_ring(mma.getRhs());
    return is_plain ? WalkResult::advance() : WalkResult::interrupt();
  });
  return !walk.wasInterrupted() && accumulator >= least_accumulator &&
         cta_of(split->getParentOfType<func::FuncOp>()).warps == warpgroup_warps;
}

void choose_groups(func::FuncOp kernel, WarpSpecializeOp split) {
  if (!loops_over_tiles(split) || !fills_tensor_cores(split)) return;
  split.setGroups(2);
  MaybeObstacle obstacle = obstacle_to_alternation(split);
  if (!obstacle && std::cmp_less(RegisterBudget(kernel).consumer, split.getRegisters()))
    obstacle = {"two warpgroups would not have the registers", "make the tile smaller"};
  if (misses(*kernel.getOps<RingOp>().begin(), "overlap of epilogues", obstacle)) split.setGroups(1);
}

}  // namespace

bool loops_over_tiles(WarpSpecializeOp split) {
  auto find = [](ConsumerWaitOp wait) {
    auto loop = wait->getParentOfType<LoopLikeOpInterface>();
    return loop && loop->getParentOfType<LoopLikeOpInterface>() ? WalkResult::interrupt() : WalkResult::advance();
  };
  return split.walk(find).wasInterrupted();
}

LogicalResult choose_occupancy(func::FuncOp kernel) {
  if (failed(require_layouts(kernel))) return failure();
  for (WarpSpecializeOp split : kernel.getOps<WarpSpecializeOp>()) {
    const int64_t registers = register_pressure(split.getConsumers().front()) + hidden_registers(split);
    split.setRegisters(registers);

    const int64_t warps = cta_of(kernel).warps + producer_cta(split).warps + (has_issuer(split) ? 1 : 0);
    int64_t ctas =
        loops_over_tiles(split) || is_persistent(kernel) ? 1 : std::min(most_ctas, ctas_with_tensor_memory(kernel));
    while (ctas > 1 && registers_for(ctas, warps) < registers) --ctas;
    kernel->setAttr(ctas_attribute, Builder(kernel).getI64IntegerAttr(ctas));
    choose_groups(kernel, split);
    // Consumers that spill anyway may as well do so outside their loop of MMAs, if that spares a producer which copies.
    if (split.getProducerThreads() > 1 && std::cmp_less(RegisterBudget(kernel).consumer, registers))
      split.setRegisters(pressure_of_mma_loops(split) + hidden_registers(split));
  }
  return success();
}

}  // namespace inlay::nvidia

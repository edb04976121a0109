// The passes that put a kernel on the tensor cores and feed them. Each is described at the head of its file.
#pragma once

#include "nvidia/passes/obstacles.h"
#include "simt/passes/passes.h"

namespace inlay::nvidia {

LogicalResult narrow_arithmetic(func::FuncOp kernel);
LogicalResult swap_operands(func::FuncOp kernel);
LogicalResult split_dots(func::FuncOp kernel);
LogicalResult use_wgmma(func::FuncOp kernel);
LogicalResult use_mma_sync(func::FuncOp kernel);
LogicalResult use_vector_atomics(func::FuncOp kernel);
LogicalResult rotate_loops(func::FuncOp kernel);
LogicalResult load_tables(func::FuncOp kernel);
LogicalResult widen_scalar_loads(func::FuncOp kernel);
LogicalResult pipeline_loads(func::FuncOp kernel);
LogicalResult multicast_loads(func::FuncOp kernel);
LogicalResult speculate_tma(func::FuncOp kernel);
LogicalResult use_tcgen05(func::FuncOp kernel);
LogicalResult prefetch_to_registers(func::FuncOp kernel);
LogicalResult prefetch_epilogues(func::FuncOp kernel);
LogicalResult batch_loads(func::FuncOp kernel);
LogicalResult use_shuffles(func::FuncOp kernel);
LogicalResult use_tma_stores(func::FuncOp kernel);
LogicalResult make_persistent(func::FuncOp kernel);
LogicalResult choose_occupancy(func::FuncOp kernel);
LogicalResult allocate_tensor_memory(func::FuncOp kernel);
LogicalResult merge_rings(func::FuncOp kernel);
LogicalResult overlap_mmas(func::FuncOp kernel);
LogicalResult delay_mma_waits(func::FuncOp kernel);
LogicalResult overlap_iterations(func::FuncOp kernel);
LogicalResult sink_mma_waits(func::FuncOp kernel);
LogicalResult alternate_tiles(func::FuncOp kernel);

/// With more, a kernel has no other partition.
inline constexpr int64_t most_consumer_warps = 4 * warpgroup_warps;

/// On an operation that no later instruction may be moved before.
inline constexpr llvm::StringLiteral ends_block_attribute = "nvidia.ends_block";

/// On the last load of a batch.
inline constexpr llvm::StringLiteral ends_batch_attribute = "nvidia.ends_batch";

/// Until `use-tcgen05`, the MMAs that are meant for that count too.
bool has_wgmma(func::FuncOp kernel);

/// The most that have room in an SM's tensor memory.
int64_t ctas_with_tensor_memory(func::FuncOp kernel);

/// Whether an operand is the same in every iteration of the loop that its product is in.
inline bool lasts_through_loop(tile::DotOp dot, Value operand) {
  auto loop = dot->getParentOfType<LoopLikeOpInterface>();
  return loop && loop.isDefinedOutsideOfLoop(operand);
}

/// The ring with mbarriers that an operand is a slot of; null if it is none.
inline Value producers_ring(Value operand) {
  simt::RingOp ring = simt::ring_of(operand);
  return ring && ring.getMbarriers() ? ring.getResult() : Value();
}

/// Whether the consumers have a loop around the loop that reads their rings.
bool loops_over_tiles(simt::WarpSpecializeOp split);

/// To two groups of consumers that take a kernel's tiles in turn.
MaybeObstacle obstacle_to_alternation(simt::WarpSpecializeOp split);

/// Whether an MMA has so few columns that it is over before much else could overlap it.
inline bool is_short(simt::MmaOp mma) { return count(mma.getAccLayout().getValue().registers) <= 16; }

/// Whether an MMA can start while the last buffer of the same ring is still held.
inline bool has_spare_slot(Value ring) { return ring.getDefiningOp<simt::RingOp>().getSlots() > 1; }

/// Whether an operation touches no memory, and so has no barrier in it either.
bool stays_in_registers(Operation* op);

/// Whether a thread has the registers for two MMAs in flight.
bool fit_together(simt::MmaOp a, simt::MmaOp b, const RegisterBudget& registers);

}  // namespace inlay::nvidia

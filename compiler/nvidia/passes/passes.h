// The passes that put a kernel on the tensor cores and feed them. Each is described at the head of its file.
#pragma once

#include "nvidia/passes/obstacles.h"
#include "simt/passes/passes.h"

namespace inlay::nvidia {

LogicalResult use_mma_sync(func::FuncOp kernel);
LogicalResult prefetch(func::FuncOp kernel);
LogicalResult stream_loads(func::FuncOp kernel);

LogicalResult use_wgmma(func::FuncOp kernel);
LogicalResult specialize_warps(func::FuncOp kernel);
LogicalResult use_tma_stores(func::FuncOp kernel);
LogicalResult overlap_mmas(func::FuncOp kernel);
LogicalResult delay_mma_waits(func::FuncOp kernel);
LogicalResult sink_mma_waits(func::FuncOp kernel);

/// Whether a kernel has a product for whole warpgroups. Any other is compiled on Hopper as it is for Ampere, and its
/// products are told why.
bool needs_warpgroups(func::FuncOp kernel);

/// Whether a product can start while the last buffer of the same ring is still held.
inline bool has_spare_slot(Value ring) { return ring.getDefiningOp<simt::RingOp>().getSlots() > 1; }

/// Whether an operation touches no memory, and so has no barrier in it either.
bool stays_in_registers(Operation* op);

/// Whether a thread has the registers for two products in flight.
bool fit_together(simt::MmaOp a, simt::MmaOp b, const RegisterBudget& registers);

}  // namespace inlay::nvidia

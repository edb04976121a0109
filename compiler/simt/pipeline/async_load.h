// A load that goes through a ring in shared memory, and the two schedules by which it gets ahead of its readers.
//
// What uses the loaded tile does not matter. An MMA that would have had it put in a buffer as it lies in memory reads
// the ring's slot in place, and everything else gets it by a `local_load`.
#pragma once

#include "simt/analysis/buffers.h"
#include "simt/pipeline/lookahead.h"

namespace inlay::simt {

/// How a load or gather lies in memory: aligned runs of `vector` elements along its axis `inner`.
struct MemoryRuns {
  MemoryRuns(Operation* load, IndexAnalysis& indices);

  int inner;
  int64_t vector;
};

/// The axis of a tile along which its elements were neighbours in memory, if it is a load but for its shape.
std::optional<int> contiguous_axis(Value tile, IndexAnalysis& indices);

/// The scalar that a load or gather gives outside the bounds. Null if it differs from element to element.
Value fill_of(OpBuilder& builder, Operation* load);

struct AsyncLoad {
  AsyncLoad(Operation* load, IndexAnalysis& indices);

  RankedTensorType tile() const { return cast<RankedTensorType>(load->getResult(0).getType()); }

  /// Starts the copy that stands for the load's `twin` in a backward slice.
  void issue(OpBuilder& builder, Operation* twin, Value ring) const;

  /// Gives the load's users the tile that is in `slot`, but for those in `in_place`, which become that slot.
  void read_from(Value slot) const;

  /// Erases the buffers that the slot has replaced.
  void finish() const;

  Operation* load;
  MemoryRuns runs;
  BufferType buffer;
  SmallVector<LocalAllocOp, 1> in_place;
  Operation* first_reader = nullptr;  ///< In the load's block: the first that needs the tile in registers, if any.
  bool by_tma = false;
};

/// The rings of a producer. Loads share one if their slots are alike and no two are held at once.
class ProducerRings {
 public:
  void add(const AsyncLoad& load);

  /// With so many stages for the loads in innermost loops.
  int64_t bytes(int64_t stages) const;

  /// Moves the kernel into the consumers of a `simt.warp_specialize`, whose producer is a copy of `slice`.
  void specialize_warps(func::FuncOp kernel, const BackwardSlice& slice, int64_t producer_threads) const;

 private:
  struct Member {
    AsyncLoad load;
    Operation* release_before;
  };

  SmallVector<SmallVector<Member, 1>> rings_;
};

/// Of a ring that a loop's own threads fill for these loads of one box. Only MMAs need a slot to be fully aligned.
inline int64_t own_slot_bytes(ArrayRef<AsyncLoad> same) {
  constexpr int64_t bytes_of_all_banks = 128;
  const bool has_mma = llvm::any_of(same, [](const AsyncLoad& load) { return !load.in_place.empty(); });
  return llvm::alignTo(same[0].buffer.bytes(), has_mma ? buffer_alignment : bytes_of_all_banks);
}

/// Lets a loop's own threads copy `loads`, whose slice that is, `stages - 1` iterations ahead. Each inner list has
/// loads of one box, which share a copy.
void pipeline_loop(scf::ForOp loop, const BackwardSlice& slice, ArrayRef<SmallVector<AsyncLoad, 1>> loads,
                   int64_t stages);

/// Whether the innermost loop around a load is a `for` with no load or product in a loop inside it.
bool is_in_innermost_loop(Operation* load);

/// The loops whose own threads may run ahead, inner ones first. That triples a small loop's code, and the time of
/// `ptxas` grows faster still, so only the first few loops without products are taken unless the user asked for stages.
SmallVector<scf::ForOp> loops_to_pipeline(func::FuncOp kernel);

/// The last transport, for the loads that no copy can move. A thread has so many `registers` for its tiles. However
/// few are free, it may hold `least_operand_words` of an MMA's operands, which leave theirs before the next ones come.
void prefetch_to_registers(func::FuncOp kernel, int64_t registers, int64_t least_operand_words = 48);

}  // namespace inlay::simt

// The lifetimes of `local_alloc` buffers, and room for them in shared memory.
#pragma once

#include "analysis/remarks.h"
#include "dialect/simt.h"

namespace inlay::simt {

/// Swizzled buffers start at a multiple of this.
inline constexpr int64_t buffer_alignment = 1024;

inline int64_t slot_bytes(BufferType buffer) { return llvm::alignTo(buffer.bytes(), buffer_alignment); }

/// What the choice of buffers must leave for scratch memory.
inline constexpr int64_t scratch_reserve = 4 * 1024;

/// Places every `simt.local_alloc`, and every ring without mbarriers, at the lowest offset that is free for as long as
/// it lives. `visit` sees each operation in order, with its range if it is such a one, and the end of the buffers that
/// are live there. Gives the peak.
int64_t allocate_buffers(func::FuncOp kernel, function_ref<void(Operation*, SharedRange, int64_t top)> visit = nullptr);

/// The buffer of this type that holds `tile`. Unless there is one, it is staged right after the tile is made.
Value staged(Value tile, BufferType type);

/// The one of those whose memory an operand is in, if any.
Operation* holder_of(Value operand);

/// Puts `mma`, and a wait for it, in the place of `dot`, and gives true. If its buffers do not leave `reserved` bytes,
/// it is erased instead, with those that nothing else uses. `instruction` is what remarks call it.
bool replace_if_room(tile::DotOp dot, MmaOp mma, StringRef instruction, int64_t reserved = scratch_reserve);

inline Obstacle lack_of_room() { return {"the operands do not fit shared memory", "make the tiles smaller"}; }

/// On a kernel: how many CTAs are to share an SM. `allocate-shared` lowers it until each has enough.
inline constexpr llvm::StringLiteral ctas_attribute = "simt.ctas";

inline int64_t ctas_of(func::FuncOp kernel) {
  auto ctas = kernel->getAttrOfType<IntegerAttr>(ctas_attribute);
  return ctas ? ctas.getInt() : 1;
}

/// Each slot of a ring with mbarriers has two of 8 bytes, one that says it is full and one that says it is empty. The
/// ring's `simt.barriers` is the offset of the first slot's. Any other ring that TMA fills has them too.
inline constexpr int64_t slot_barrier_bytes = 16;
inline constexpr llvm::StringLiteral barriers_attribute = "simt.barriers";

inline bool is_tma_copy(Operation* op) { return isa<AsyncCopyOp>(op) && cast<AsyncCopyOp>(op).getTma(); }

/// By nothing else.
inline bool is_filled_by_tma(RingOp ring) {
  const SmallVector<Operation*> writers = writers_of(ring);
  return !writers.empty() && llvm::all_of(writers, is_tma_copy);
}

/// On a `warp_specialize` with two groups, whose own range is the second's memory: the offset at which one group leaves
/// the other each ring's slot and phase.
inline constexpr llvm::StringLiteral handover_attribute = "simt.handover";
inline int64_t handover_bytes(size_t rings) { return 8 * static_cast<int64_t>(rings); }

/// On a `warp_specialize` with an issuer: the offset of the few bytes that are that one's own.
inline constexpr llvm::StringLiteral issuer_attribute = "simt.issuer";
inline constexpr int64_t issuer_own_bytes = 16;

inline int loop_depth(Operation* op) {
  int depth = 0;
  while ((op = op->getParentOfType<LoopLikeOpInterface>())) ++depth;
  return depth;
}

}  // namespace inlay::simt

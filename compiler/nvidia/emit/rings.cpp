// Rings: which slot comes next, and when it is free or full.
//
// A producer's ring has two mbarriers for each slot. The producer arrives at "full", which also counts TMA's bytes or
// waits for the `cp.async`s of all its threads. Every consumer warp arrives at "empty". Each side waits for the parity
// of its own phase. Rings that were merged into one stage share their mbarriers and their cursors. If one of them is
// multicast, a slot is empty only once the consumers of the whole cluster have arrived.
//
// An issuer arrives once, when its MMAs so far are over, whether it has filled a slot or read it. Consumers that fill
// one arrive warp by warp.
#include "nvidia/arch/blackwell.h"
#include "nvidia/emit/cuda_threads.h"
#include "nvidia/passes/passes.h"
#include "simt/analysis/buffers.h"

namespace inlay::nvidia {

using namespace simt;

CudaThreads::Cursor CudaThreads::new_cursor() {
  llvm::BasicBlock& entry = builder.GetInsertBlock()->getParent()->getEntryBlock();
  llvm::IRBuilder<> at_entry(&entry, entry.begin());
  const Cursor cursor{at_entry.CreateAlloca(builder.getInt32Ty()), at_entry.CreateAlloca(builder.getInt32Ty())};
  for (llvm::Value* field : {cursor.slot, cursor.phase}) builder.CreateStore(builder.getInt32(0), field);
  return cursor;
}

/// Gives the slot and the phase that the cursor leaves.
std::pair<llvm::Value*, llvm::Value*> CudaThreads::advance(const Cursor& cursor, int64_t slots) {
  llvm::Value* slot = builder.getInt32(0);
  if (slots > 1) slot = builder.CreateLoad(builder.getInt32Ty(), cursor.slot);
  llvm::Value* phase = builder.CreateLoad(builder.getInt32Ty(), cursor.phase);
  llvm::Value* wraps = builder.CreateICmpEQ(slot, builder.getInt32(slots - 1));
  builder.CreateStore(builder.CreateSelect(wraps, builder.getInt32(0), builder.CreateAdd(slot, builder.getInt32(1))),
                      cursor.slot);
  builder.CreateStore(builder.CreateXor(phase, builder.CreateZExt(wraps, builder.getInt32Ty())), cursor.phase);
  return {slot, phase};
}

llvm::Value* CudaThreads::address_of(RingOp ring, llvm::Value* slot) {
  if (ring.getColumns()) {
    llvm::Value* first = builder.getInt32(ring->getAttrOfType<IntegerAttr>(column_attribute).getInt());
    return builder.CreateAdd(tensor_memory_, builder.CreateAdd(first, times(slot, *ring.getColumns())));
  }
  const int64_t offset = SharedRange::of(ring).offset;
  return builder.CreateAdd(ring.getMbarriers() ? common_address(offset) : shared_address(offset),
                           times(slot, ring.getSlotBytes()));
}

llvm::Value* CudaThreads::mbarrier_of(RingOp ring, llvm::Value* slot, bool full) {
  const int64_t first = ring->getAttrOfType<IntegerAttr>(barriers_attribute).getInt();
  return builder.CreateAdd(common_address(first + (full ? 0 : slot_barrier_bytes / 2)),
                           times(slot, slot_barrier_bytes));
}

void CudaThreads::wait(llvm::Value* mbarrier, llvm::Value* parity, StringRef order) {
  ptx("{ .reg .pred done; again: mbarrier.try_wait.parity" + order +
          ".shared::cta.b64 done, [$0], $1; @!done bra again; }",
      {mbarrier, parity});
}

SmallVector<CudaThreads::Ring> CudaThreads::stage_of(RingOp ring) {
  SmallVector<Ring> stage;
  for (RingOp other : kernel.getOps<RingOp>()) {
    if (rings_.contains(other) && other->getAttr(barriers_attribute) == ring->getAttr(barriers_attribute))
      stage.push_back(rings_[other]);
  }
  return stage;
}

llvm::Value* CudaThreads::is_multicast(ArrayRef<Ring> stage) {
  llvm::Value* any = nullptr;
  for (const Ring& ring : stage) {
    if (ring.is_multicast) any = any ? builder.CreateOr(any, ring.is_multicast) : ring.is_multicast;
  }
  return any;
}

// In each block, the rings of a stage take equally many slots, and whichever comes to one first waits for it.
llvm::Value* CudaThreads::take_slot(Operation* op, RingOp ring, const Cursor& cursor,
                                    function_ref<void(llvm::Value* slot, llvm::Value* phase)> await) {
  TakenSlots& taken = taken_slots_[{op->getBlock(), cursor.slot}];
  const size_t index = taken.counts[ring]++;
  if (index == taken.slots.size()) {
    const auto [slot, phase] = advance(cursor, ring.getSlots());
    taken.slots.push_back(slot);
    await(slot, phase);
  }
  return taken.slots[index];
}

void CudaThreads::emit_ring(RingOp ring) {
  auto is_wgmma = [](Operation* reader) {
    return isa<IssueMmaOp>(reader) || (isa<MmaOp>(reader) && cast<MmaOp>(reader).getWarpgroup());
  };
  const SmallVector<Ring> stage = ring.getMbarriers() ? stage_of(ring) : SmallVector<Ring>();
  auto cursor = [&](Cursor Ring::* which) { return stage.empty() ? new_cursor() : stage[0].*which; };
  rings_[ring] = {.op = ring,
                  .is_filled_by_tma = is_filled_by_tma(ring),
                  .is_read_by_threads = !llvm::all_of(readers_of(ring), is_wgmma),
                  .is_read_by_wgmma = llvm::any_of(readers_of(ring), is_wgmma),
                  .to_fill = cursor(&Ring::to_fill),
                  .to_read = cursor(&Ring::to_read),
                  .to_release = cursor(&Ring::to_release),
                  .is_multicast = ring.getMulticast() ? scalar(ring.getMulticast()) : nullptr};
}

// They have equally many slots, and so share one cursor.
void CudaThreads::move_rings_on(ValueRange rings) {
  Ring first = rings_[rings[0]];
  llvm::Value* free = advance(first.to_fill, first.op.getSlots()).first;
  llvm::Value* full = builder.CreateLoad(builder.getInt32Ty(), first.to_fill.slot);
  for (Value ring : rings) std::tie(rings_[ring].free_slot, rings_[ring].full_slot) = std::pair(free, full);
}

void CudaThreads::initialize_mbarriers(RingOp op, int64_t producer_warps) {
  const SmallVector<Ring> stage = stage_of(op);
  const Ring& ring = stage[0];
  if (ring.op != op) return;
  auto arrivals = [&](const Ring& each) {
    const Role filler = filler_of(each.op);
    return each.is_filled_by_tma || filler == Role::issuer ? 1 : filler == Role::producer ? producer_warps : cta.warps;
  };
  llvm::Value* fillers = builder.getInt32(llvm::sum_of(llvm::map_range(stage, arrivals)));
  llvm::Value* readers =
      builder.getInt32((is_read_by(op, Role::consumer) ? cta.warps : 0) + (is_read_by(op, Role::issuer) ? 1 : 0));
  if (llvm::Value* is_shared = is_multicast(stage))
    readers = builder.CreateSelect(is_shared, times(readers, cluster_), readers);
  for (uint64_t slot = 0; slot < op.getSlots(); ++slot) {
    for (bool full : {true, false})
      ptx("mbarrier.init.shared::cta.b64 [$0], $1;",
          {mbarrier_of(op, builder.getInt32(slot), full), full ? fillers : readers});
  }
}

void CudaThreads::open_own_rings() {
  kernel.walk([&](RingOp ring) {
    if (ring.getMbarriers() || !is_filled_by_tma(ring)) return;
    own_phases_[ring] = new_cursor().phase;
    for (uint64_t slot = 0; slot < ring.getSlots(); ++slot)
      ptx("@$0 mbarrier.init.shared::cta.b64 [$1], 1;", {is_leader(), mbarrier_of(ring, builder.getInt32(slot), true)});
  });
  if (own_phases_.empty()) return;
  fence_proxies();
  barrier();
}

void CudaThreads::await_free_slots(RingOp ring) {
  for (uint64_t i = 0; i < ring.getSlots(); ++i) {
    const auto [slot, phase] = advance(rings_[ring].to_fill, ring.getSlots());
    wait(mbarrier_of(ring, slot, false), builder.CreateXor(phase, 1));
  }
}

void CudaThreads::emit_acquire(AcquireOp acquire) {
  Ring ring = rings_[acquire.getRing()];
  if (!ring.op.getMbarriers()) {
    // The loop's barrier has freed the slot, but only in the threads' own proxy.
    if (ring.is_filled_by_tma) ptx("@$0 fence.proxy.async.shared::cta;", is_leader());
    acquired_slots_[acquire] = ring.free_slot;
    return set(acquire, {address_of(ring.op, ring.free_slot)});
  }
  // A thread that does not arrive must not wait either: it could fall two phases behind. In the first phase, the one
  // before counts as over.
  const bool is_all_tma = llvm::all_of(stage_of(ring.op), [](const Ring& each) { return each.is_filled_by_tma; });
  acquired_slots_[acquire] = take_slot(acquire, ring.op, ring.to_fill, [&](llvm::Value* slot, llvm::Value* phase) {
    when(is_all_tma ? is_leader() : builder.getTrue(),
         [&] { wait(mbarrier_of(ring.op, slot, false), builder.CreateXor(phase, 1)); });
  });
  if (ring.op.getColumns()) fence_after_sync();
  set(acquire, {address_of(ring.op, acquired_slots_[acquire])});
}

// TMA arrives by itself, and without mbarriers the next `async_wait` commits all copies together.
void CudaThreads::emit_commit(CommitOp commit) {
  Operation* copy = commit.getToken().getDefiningOp();
  Value slot = *llvm::find_if(copy->getOperands(), [](Value operand) { return isa<BufferType>(operand.getType()); });
  if (!ring_of(slot).getMbarriers() || rings_[ring_of(slot)].is_filled_by_tma) return;
  ptx("cp.async.mbarrier.arrive.shared::cta.b64 [$0];", full_mbarrier_of(slot));
  sync_warp();
  ptx("@$0 mbarrier.arrive.shared::cta.b64 _, [$1];", {is_first_lane(), full_mbarrier_of(slot)});
}

void CudaThreads::emit_consumer_wait(ConsumerWaitOp op) {
  Ring ring = rings_[op.getRing()];
  if (llvm::Value* place = own_phases_.lookup(op.getRing())) {
    llvm::Value* phases = builder.CreateLoad(builder.getInt32Ty(), place);
    wait(mbarrier_of(ring.op, ring.full_slot, true), builder.CreateAnd(builder.CreateLShr(phases, ring.full_slot), 1));
    builder.CreateStore(builder.CreateXor(phases, builder.CreateShl(builder.getInt32(1), ring.full_slot)), place);
  }
  if (!ring.op.getMbarriers()) return set(op, {address_of(ring.op, ring.full_slot)});
  llvm::Value* slot = take_slot(op, ring.op, ring.to_read, [&](llvm::Value* next, llvm::Value* phase) {
    wait(mbarrier_of(ring.op, next, true), phase);
    auto changes_proxy = [](const Ring& each) { return each.is_read_by_wgmma && !each.is_filled_by_tma; };
    if (filler_of(ring.op) == Role::producer && llvm::any_of(stage_of(ring.op), changes_proxy)) fence_proxies();
  });
  if (is_in_issuer_ || ring.op.getColumns()) fence_after_sync();
  set(op, {address_of(ring.op, slot)});
}

void CudaThreads::emit_consumer_release(ConsumerReleaseOp release) {
  Ring ring = rings_[release.getRing()];
  if (is_in_issuer_)
    return arrive_after_mmas(mbarrier_of(ring.op, advance(ring.to_release, ring.op.getSlots()).first, false));
  if (ring.op.getColumns()) fence_before_sync();
  const SmallVector<Ring> stage = stage_of(ring.op);
  const auto by_threads = llvm::filter_to_vector(stage, [](const Ring& each) { return each.is_read_by_threads; });
  // TMA's next write is in another proxy than the threads' reads, and one lane speaks for the reads of all.
  auto has_tma = [](const Ring& each) { return llvm::any_of(writers_of(each.op), is_tma_copy); };
  if (llvm::any_of(by_threads, has_tma)) fence_proxies();
  if (!by_threads.empty()) sync_warp();
  llvm::Value* empty = mbarrier_of(ring.op, advance(ring.to_release, ring.op.getSlots()).first, false);
  llvm::Value* is_shared = is_multicast(stage);
  if (!is_shared) return void(ptx("@$0 mbarrier.arrive.shared::cta.b64 _, [$1];", {is_first_lane(), empty}));
  // Lane r tells the CTA of rank r.
  llvm::Value* ctas = builder.CreateSelect(is_shared, builder.getInt32(cluster_), builder.getInt32(1));
  llvm::Value* there = in_cta(builder.CreateURem(lane_index(), builder.getInt32(cluster_)), empty);
  ptx("@$0 mbarrier.arrive.shared::cluster.b64 _, [$1];",
      {builder.CreateICmpULT(lane_index(), ctas), builder.CreateSelect(is_shared, there, empty)});
}

}  // namespace inlay::nvidia

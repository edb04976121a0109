// Rings, and the producer that fills those with mbarriers.
//
// Such a ring has two mbarriers for each slot. The producer arrives at "full", which also counts TMA's bytes or waits
// for the `cp.async`s of all its threads. Every consumer warp arrives at "empty". Each side waits for the parity of its
// own phase.
#include "nvidia/emit/cuda_threads.h"
#include "simt/analysis/buffers.h"
#include "simt/passes/passes.h"

#include <llvm/Support/SaveAndRestore.h>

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
std::pair<llvm::Value*, llvm::Value*> CudaThreads::advance(RingOp ring, const Cursor& cursor) {
  llvm::Value* slot = builder.getInt32(0);
  if (ring.getSlots() > 1) slot = builder.CreateLoad(builder.getInt32Ty(), cursor.slot);
  llvm::Value* phase = builder.CreateLoad(builder.getInt32Ty(), cursor.phase);
  llvm::Value* wraps = builder.CreateICmpEQ(slot, builder.getInt32(ring.getSlots() - 1));
  builder.CreateStore(builder.CreateSelect(wraps, builder.getInt32(0), builder.CreateAdd(slot, builder.getInt32(1))),
                      cursor.slot);
  builder.CreateStore(builder.CreateXor(phase, builder.CreateZExt(wraps, builder.getInt32Ty())), cursor.phase);
  return {slot, phase};
}

llvm::Value* CudaThreads::address_of(RingOp ring, llvm::Value* slot) {
  return builder.CreateAdd(shared_address(SharedRange::of(ring).offset), times(slot, ring.getSlotBytes()));
}

llvm::Value* CudaThreads::mbarrier_of(RingOp ring, llvm::Value* slot, bool full) {
  const int64_t first = ring->getAttrOfType<IntegerAttr>(barriers_attribute).getInt();
  return builder.CreateAdd(shared_address(first + (full ? 0 : slot_barrier_bytes / 2)),
                           times(slot, slot_barrier_bytes));
}

void CudaThreads::wait(llvm::Value* mbarrier, llvm::Value* parity) {
  ptx("{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [$0], $1; @!done bra again; }",
      {mbarrier, parity});
}

llvm::Value* CudaThreads::is_leader() {
  return producer_threads_ == 1 ? builder.getTrue() : both(builder.CreateIsNull(warp_index()), is_first_lane());
}

void CudaThreads::emit_ring(RingOp ring) {
  auto is_tma = [](Operation* writer) { return isa<AsyncCopyOp>(writer) && cast<AsyncCopyOp>(writer).getTma(); };
  auto is_wgmma = [](Operation* reader) { return isa<MmaOp>(reader) && cast<MmaOp>(reader).getWarpgroup(); };
  rings_[ring] = {.op = ring,
                  .is_filled_by_tma = llvm::any_of(writers_of(ring), is_tma),
                  .is_read_by_threads = !llvm::all_of(readers_of(ring), is_wgmma),
                  .is_read_by_wgmma = llvm::any_of(readers_of(ring), is_wgmma),
                  .to_fill = new_cursor(),
                  .to_read = new_cursor(),
                  .to_release = new_cursor()};
}

// They have equally many slots, and so share one cursor.
void CudaThreads::move_rings_on(ValueRange rings) {
  const Ring first = rings_[rings[0]];
  llvm::Value* free = advance(first.op, first.to_fill).first;
  llvm::Value* full = builder.CreateLoad(builder.getInt32Ty(), first.to_fill.slot);
  for (Value ring : rings) std::tie(rings_[ring].free_slot, rings_[ring].full_slot) = std::pair(free, full);
}

void CudaThreads::emit_warp_specialize(WarpSpecializeOp split) {
  when(builder.CreateICmpEQ(thread_index(), builder.getInt32(cta.threads())), [&] {
    for (llvm::Value* map : maps_) ptx("prefetch.tensormap [$0];", map);
    for (RingOp ring : kernel.getOps<RingOp>()) {
      const int64_t fillers = rings_[ring].is_filled_by_tma ? 1 : producer_cta(split).warps;
      for (uint64_t slot = 0; slot < ring.getSlots(); ++slot) {
        for (bool full : {true, false}) {
          ptx("mbarrier.init.shared::cta.b64 [$0], " + Twine(full ? fillers : cta.warps) + ";",
              mbarrier_of(ring, builder.getInt32(slot), full));
        }
      }
    }
    fence_proxies();
  });
  ptx("bar.sync 0;");
  wait_for_prior_grids();

  const RegisterBudget registers(kernel);
  auto produce = [&] {
    if (registers.moved) ptx("setmaxnreg.dec.sync.aligned.u32 " + Twine(registers.producer) + ";");
    when(builder.CreateICmpULT(thread_index(), builder.getInt32(cta.threads() + split.getProducerThreads())),
         [&] { emit_producer(split); });
    return Registers();
  };
  auto consume = [&] {
    if (registers.moved) ptx("setmaxnreg.inc.sync.aligned.u32 " + Twine(registers.consumer) + ";");
    // The last warpgroup lets the first start the ping-pong, and the first takes up the arrival that is left at the
    // end.
    const bool has_ping_pong = contains<PingPongWaitOp>();
    auto is_warpgroup = [&](int64_t index) { return builder.CreateICmpEQ(warpgroup(), builder.getInt32(index)); };
    if (has_ping_pong) when(is_warpgroup(cta.warps / warpgroup_warps - 1), [&] { ping_pong_arrive(); });
    emit(split.getConsumers().front());
    if (has_ping_pong) when(is_warpgroup(0), [&] { ping_pong_wait(); });
    finish_tma_stores();
    return Registers();
  };
  branch(builder.CreateICmpUGE(warp_index(), builder.getInt32(cta.warps)), produce, consume);
}

void CudaThreads::emit_producer(WarpSpecializeOp split) {
  const llvm::SaveAndRestore own_warps(warp_, builder.CreateSub(warp_, builder.getInt32(cta.warps)));
  const llvm::SaveAndRestore own_cta(cta, producer_cta(split));
  const llvm::SaveAndRestore<int64_t> own_threads(producer_threads_, split.getProducerThreads());
  emit(split.getProducer().front());
  if (producer_threads_ > 1) ptx("cp.async.commit_group; cp.async.wait_group 0;");
}

void CudaThreads::emit_acquire(AcquireOp acquire) {
  Ring ring = rings_[acquire.getRing()];
  if (!ring.op.getMbarriers()) return set(acquire, {address_of(ring.op, ring.free_slot)});
  const auto [slot, phase] = advance(ring.op, ring.to_fill);
  set(acquire, {address_of(ring.op, slot)});
  full_mbarriers_[acquire] = mbarrier_of(ring.op, slot, true);
  // A thread that does not arrive must not wait either: it could fall two phases behind. In the first phase, the one
  // before counts as over.
  when(ring.is_filled_by_tma ? is_leader() : builder.getTrue(),
       [&, slot = slot, phase = phase] { wait(mbarrier_of(ring.op, slot, false), builder.CreateXor(phase, 1)); });
}

// TMA arrives by itself, and without mbarriers the next `async_wait` commits all copies together.
void CudaThreads::emit_commit(CommitOp commit) {
  Operation* copy = commit.getToken().getDefiningOp();
  Value slot = *llvm::find_if(copy->getOperands(), [](Value operand) { return isa<BufferType>(operand.getType()); });
  if (!ring_of(slot).getMbarriers() || rings_[ring_of(slot)].is_filled_by_tma) return;
  ptx("cp.async.mbarrier.arrive.shared::cta.b64 [$0];", full_mbarriers_[slot]);
  sync_warp();
  ptx("@$0 mbarrier.arrive.shared::cta.b64 _, [$1];", {is_first_lane(), full_mbarriers_[slot]});
}

void CudaThreads::emit_consumer_wait(ConsumerWaitOp op) {
  Ring ring = rings_[op.getRing()];
  if (!ring.op.getMbarriers()) return set(op, {address_of(ring.op, ring.full_slot)});
  const auto [slot, phase] = advance(ring.op, ring.to_read);
  wait(mbarrier_of(ring.op, slot, true), phase);
  if (ring.is_read_by_wgmma && !ring.is_filled_by_tma) fence_proxies();
  set(op, {address_of(ring.op, slot)});
}

void CudaThreads::emit_consumer_release(ConsumerReleaseOp release) {
  const Ring& ring = rings_[release.getRing()];
  if (ring.is_read_by_threads) {
    if (ring.is_filled_by_tma) fence_proxies();  // The next write is in another proxy than these reads.
    sync_warp();                                 // One lane speaks for the reads of all.
  }
  ptx("@$0 mbarrier.arrive.shared::cta.b64 _, [$1];",
      {is_first_lane(), mbarrier_of(ring.op, advance(ring.op, ring.to_release).first, false)});
}

}  // namespace inlay::nvidia

// The producer, and the rings between it and the consumers.
//
// Each slot has two barriers. The producer arrives at "full", which also counts the bytes that land; every consumer
// warp arrives at "empty". Each side waits for the parity of its own phase round the ring.
#include "nvidia/emit/hopper_threads.h"
#include "simt/analysis/buffers.h"

namespace inlay::nvidia {

using namespace simt;

int64_t HopperThreads::launched_threads() {
  if (kernel.getOps<WarpSpecializeOp>().empty()) return cta.threads();
  return cta.threads() + (RegisterBudget(cta.warps).moved ? warpgroup_threads : warp_lanes);
}

HopperThreads::Cursor HopperThreads::new_cursor() {
  const Cursor cursor{builder.CreateAlloca(builder.getInt32Ty()), builder.CreateAlloca(builder.getInt32Ty())};
  for (llvm::Value* field : {cursor.slot, cursor.phase}) builder.CreateStore(builder.getInt32(0), field);
  return cursor;
}

/// Gives the slot and the phase that the cursor leaves.
std::pair<llvm::Value*, llvm::Value*> HopperThreads::advance(const Ring& ring, const Cursor& cursor) {
  llvm::Value* slot = ring.slots == 1
                          ? builder.getInt32(0)
                          : static_cast<llvm::Value*>(builder.CreateLoad(builder.getInt32Ty(), cursor.slot));
  llvm::Value* phase = builder.CreateLoad(builder.getInt32Ty(), cursor.phase);
  llvm::Value* wraps = builder.CreateICmpEQ(slot, builder.getInt32(ring.slots - 1));
  builder.CreateStore(builder.CreateSelect(wraps, builder.getInt32(0), builder.CreateAdd(slot, builder.getInt32(1))),
                      cursor.slot);
  builder.CreateStore(builder.CreateXor(phase, builder.CreateZExt(wraps, builder.getInt32Ty())), cursor.phase);
  return {slot, phase};
}

llvm::Value* HopperThreads::barrier_of(const Ring& ring, llvm::Value* slot, bool full) {
  return builder.CreateAdd(shared_address(ring.barriers + (full ? 0 : slot_barrier_bytes / 2)),
                           builder.CreateMul(slot, builder.getInt32(slot_barrier_bytes)));
}

void HopperThreads::wait(llvm::Value* barrier, llvm::Value* parity) {
  ptx("{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [$0], $1; @!done bra again; }",
      {barrier, parity});
}

void HopperThreads::emit_ring(RingOp ring) {
  auto is_read_by_threads = [](Operation* take) { return llvm::any_of(take->getUsers(), llvm::IsaPred<LocalLoadOp>); };
  rings_[ring] = {.slots = static_cast<int64_t>(ring.getSlots()),
                  .slot_bytes = static_cast<int64_t>(ring.getSlotBytes()),
                  .buffers = SharedRange::of(ring).offset,
                  .barriers = ring->getAttrOfType<IntegerAttr>(barriers_attribute).getInt(),
                  .is_read_by_threads = llvm::any_of(ring->getUsers(), is_read_by_threads),
                  .next = new_cursor(),
                  .held = new_cursor()};
}

void HopperThreads::emit_warp_specialize(WarpSpecializeOp split) {
  llvm::Value* is_producer = builder.CreateICmpEQ(thread_index(), builder.getInt32(cta.threads()));
  when(is_producer, [&] {
    for (llvm::Value* map : maps_) ptx("prefetch.tensormap [$0];", map);
    for (RingOp op : kernel.getOps<RingOp>()) {
      for (int64_t slot = 0; slot < rings_[op].slots; ++slot) {
        for (bool full : {true, false}) {
          ptx("mbarrier.init.shared::cta.b64 [$0], " + Twine(full ? 1 : cta.warps) + ";",
              barrier_of(rings_[op], builder.getInt32(slot), full));
        }
      }
    }
    ptx("fence.proxy.async.shared::cta;");
  });
  ptx("bar.sync 0;");
  wait_for_prior_grids();

  const RegisterBudget registers(cta.warps);
  auto produce = [&] {
    if (registers.moved) ptx("setmaxnreg.dec.sync.aligned.u32 " + Twine(registers.producer) + ";");
    when(is_producer, [&] { emit(split.getProducer().front()); });
    return Registers();
  };
  auto consume = [&] {
    if (registers.moved) ptx("setmaxnreg.inc.sync.aligned.u32 " + Twine(registers.consumer) + ";");
    // The last warpgroup lets the first start the ping-pong, and the first takes up the arrival that is left at the
    // end.
    const bool has_ping_pong = contains<PingPongWaitOp>();
    if (has_ping_pong) when(is_in_group(cta.warps / warpgroup_warps - 1), [&] { ping_pong_arrive(); });
    emit(split.getConsumers().front());
    if (has_ping_pong) when(is_in_group(0), [&] { ping_pong_wait(); });
    finish_tma_stores();
    return Registers();
  };
  branch(builder.CreateICmpUGE(warp_index(), builder.getInt32(cta.warps)), produce, consume);
}

void HopperThreads::emit_tma_load(TmaLoadOp fill) {
  const Ring& ring = rings_[fill.getRing()];
  const auto [slot, phase] = advance(ring, ring.next);
  // In the first phase, the one before counts as over.
  wait(barrier_of(ring, slot, false), builder.CreateXor(phase, 1));
  copy_in(fill,
          builder.CreateAdd(shared_address(ring.buffers), builder.CreateMul(slot, builder.getInt32(ring.slot_bytes))),
          barrier_of(ring, slot, true));
}

void HopperThreads::emit_consumer_wait(ConsumerWaitOp take) {
  const Ring& ring = rings_[take.getRing()];
  const auto [slot, phase] = advance(ring, ring.next);
  wait(barrier_of(ring, slot, true), phase);
  set(take,
      {builder.CreateAdd(shared_address(ring.buffers), builder.CreateMul(slot, builder.getInt32(ring.slot_bytes)))});
}

void HopperThreads::emit_consumer_release(ConsumerReleaseOp release) {
  const Ring& ring = rings_[release.getRing()];
  if (ring.is_read_by_threads) {
    ptx("fence.proxy.async.shared::cta;");  // TMA's next write is in another proxy than these reads.
    ptx("bar.warp.sync 0xffffffff;");       // One lane speaks for the reads of all.
  }
  ptx("@$0 mbarrier.arrive.shared::cta.b64 _, [$1];",
      {is_first_lane(), barrier_of(ring, advance(ring, ring.held).first, false)});
}

}  // namespace inlay::nvidia

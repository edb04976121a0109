// Divides a CTA's warps between the consumers, which come first, the producer and any issuer.
#include <llvm/Support/SaveAndRestore.h>

#include "nvidia/emit/cuda_threads.h"
#include "simt/analysis/buffers.h"
#include "simt/passes/passes.h"

namespace inlay::nvidia {

using namespace simt;

llvm::Value* CudaThreads::is_elected() {
  return ptx("elect.sync _|$0, 0xffffffff;", {}, builder.getFalse(), /*fresh=*/true)[0];
}

llvm::Value* CudaThreads::is_leader() {
  return producer_threads_ == 1 ? builder.getTrue() : both(builder.CreateIsNull(warp_index()), is_elected());
}

void CudaThreads::emit_warp_specialize(WarpSpecializeOp split) {
  const int64_t warps = consumer_warps(kernel), threads = warps * warp_lanes;
  when(builder.CreateICmpEQ(thread_index(), builder.getInt32(threads)), [&] {
    for (llvm::Value* map : maps_) ptx("prefetch.tensormap [$0];", map);
    for (RingOp ring : kernel.getOps<RingOp>()) initialize_mbarriers(ring, producer_cta(split).warps);
    fence_proxies();
  });
  llvm::Value* multicasts = builder.getFalse();
  for (RingOp ring : kernel.getOps<RingOp>()) {
    if (ring.getMulticast()) multicasts = builder.CreateOr(rings_[ring].is_multicast, multicasts);
  }
  when(multicasts, [&] {
    publish_mbarriers();
    wait_for_cluster();
  });
  if (has_issuer(split)) allocate_tensor_memory(split);
  ptx("bar.sync 0;");
  if (has_issuer(split)) find_tensor_memory();
  wait_for_prior_grids();

  const RegisterBudget registers(kernel);
  auto produce = [&] {
    if (registers.moved) ptx("setmaxnreg.dec.sync.aligned.u32 " + Twine(registers.producer) + ";");
    when(builder.CreateICmpULT(warp_index(), builder.getInt32(warps + producer_cta(split).warps)), [&] {
      when(split.getProducerThreads() == 1 ? is_elected() : builder.getTrue(), [&] { emit_producer(split); });
    });
    if (has_issuer(split)) when(is_issuer(split), [&] { emit_issuer(split); });
    return Registers();
  };
  auto consume = [&] {
    if (registers.moved) ptx("setmaxnreg.inc.sync.aligned.u32 " + Twine(registers.consumer) + ";");
    emit_consumers(split);
    return Registers();
  };
  branch(builder.CreateICmpUGE(warp_index(), builder.getInt32(warps)), produce, consume);
}

void CudaThreads::emit_producer(WarpSpecializeOp split) {
  const llvm::SaveAndRestore own_warps(warp_, builder.CreateSub(warp_, builder.getInt32(consumer_warps(kernel))));
  const llvm::SaveAndRestore own_cta(cta, producer_cta(split));
  const llvm::SaveAndRestore<int64_t> own_threads(producer_threads_, split.getProducerThreads());
  emit(split.getProducer().front());
  if (producer_threads_ > 1) ptx("cp.async.commit_group; cp.async.wait_group 0;");
  // The CTA must stay for as long as others arrive at its mbarriers.
  for (RingOp ring : kernel.getOps<RingOp>()) {
    const SmallVector<Ring> stage = stage_of(ring);
    if (llvm::Value* is_shared = stage[0].op == ring ? is_multicast(stage) : nullptr)
      when(both(is_shared, is_leader()), [&] { await_free_slots(ring); });
  }
}

void CudaThreads::emit_consumers(WarpSpecializeOp split) {
  const bool has_groups = split.getGroups() > 1;
  llvm::Value* warps = builder.getInt32(cta.warps);
  const llvm::SaveAndRestore own_group(group_, has_groups ? builder.CreateUDiv(warp_, warps) : group_);
  const llvm::SaveAndRestore own_warps(warp_, has_groups ? builder.CreateURem(warp_, warps) : warp_);
  const int64_t warpgroups = llvm::divideCeilSigned(consumer_warps(kernel), warpgroup_warps);
  next_warpgroup_ =
      builder.CreateURem(builder.CreateAdd(warpgroup(), builder.getInt32(1)), builder.getInt32(warpgroups));
  // Within one group, the last warpgroup lets the first start the ping-pong, and the first takes up the arrival that is
  // left at the end.
  const bool has_ping_pong = !has_groups && contains<PingPongWaitOp>();
  auto is_warpgroup = [&](int64_t index) { return builder.CreateICmpEQ(warpgroup(), builder.getInt32(index)); };
  if (has_ping_pong) when(is_warpgroup(cta.warps / warpgroup_warps - 1), [&] { ping_pong_arrive(); });
  emit(split.getConsumers().front());
  if (has_ping_pong) when(is_warpgroup(0), [&] { ping_pong_wait(); });
  if (has_issuer(split)) leave_tensor_memory();
  finish_tma_stores();
}

/// A word for each group, with a ring's slot and phase. The group writes it, and the other one reads it.
llvm::Value* CudaThreads::handover_of(size_t ring, llvm::Value* group) {
  const int64_t first = warp_specialize_of(kernel)->getAttrOfType<IntegerAttr>(handover_attribute).getInt();
  return shared_pointer(builder.CreateAdd(common_address(first + handover_bytes(ring)), times(group, word_bytes)));
}

void CudaThreads::begin_mainloop() {
  ping_pong_wait(first_mainloop_barrier);
  for (auto [index, ring] : llvm::enumerate(kernel.getOps<RingOp>())) {
    llvm::Value* word = builder.CreateLoad(builder.getInt32Ty(), handover_of(index, builder.CreateXor(group_, 1)));
    for (const Cursor& cursor : {rings_[ring].to_read, rings_[ring].to_release}) {
      builder.CreateStore(builder.CreateLShr(word, 1), cursor.slot);
      builder.CreateStore(builder.CreateAnd(word, 1), cursor.phase);
    }
  }
}

void CudaThreads::end_mainloop() {
  for (auto [index, ring] : llvm::enumerate(kernel.getOps<RingOp>())) {
    const Cursor& cursor = rings_[ring].to_read;
    llvm::Value* word = builder.CreateOr(times(builder.CreateLoad(builder.getInt32Ty(), cursor.slot), 2),
                                         builder.CreateLoad(builder.getInt32Ty(), cursor.phase));
    store_if(is_owner(Layout::replicated(cta)), handover_of(index, group_), word);
  }
  ping_pong_arrive(first_mainloop_barrier);
}

}  // namespace inlay::nvidia

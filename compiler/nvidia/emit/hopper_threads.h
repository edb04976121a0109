// What `sm_90a` adds to the thread-level lowering: products (wgmma.cpp), TMA (bulk_loads.cpp,
// bulk_stores.cpp), and the producer with its rings (rings.cpp).
#pragma once

#include "nvidia/emit/cuda_threads.h"
#include "nvidia/emit/tensor_maps.h"

namespace inlay::nvidia {

class HopperThreads : public CudaThreads {
 public:
  /// `maps` are the kernel's parameters for the tensor maps that `plan_tensor_maps` gave.
  HopperThreads(func::FuncOp kernel, Arithmetic& arithmetic, ArrayRef<llvm::Value*> maps);

  using CudaThreads::emit;
  void emit(Operation* op) override;
  llvm::Value* warp_index() override { return warp_; }
  int64_t launched_threads() override;

 private:
  /// The next slot of a ring, and the parity of the phase. It lives in memory until LLVM promotes it.
  struct Cursor {
    llvm::Value* slot;
    llvm::Value* phase;
  };

  struct Ring {
    int64_t slots, slot_bytes, buffers, barriers;
    bool is_read_by_threads;
    Cursor next;  ///< To fill or to take; a thread does only one of these.
    Cursor held;  ///< To release.
  };

  void write_fragments(ArrayRef<llvm::Value*> elements, llvm::Value* buffer, const Panels& panels, llvm::Value* row,
                       llvm::Value* byte);
  void emit_local_alloc(simt::LocalAllocOp stage);

  void emit_mma(simt::MmaOp mma);
  void emit_mma_wait(simt::MmaWaitOp wait);
  void ping_pong_wait();
  void ping_pong_arrive();

  void emit_ring(simt::RingOp ring);
  void emit_warp_specialize(simt::WarpSpecializeOp split);
  void emit_tma_load(simt::TmaLoadOp fill);
  void emit_consumer_wait(simt::ConsumerWaitOp take);
  void emit_consumer_release(simt::ConsumerReleaseOp release);
  Cursor new_cursor();
  std::pair<llvm::Value*, llvm::Value*> advance(const Ring& ring, const Cursor& cursor);
  llvm::Value* barrier_of(const Ring& ring, llvm::Value* slot, bool full);
  void wait(llvm::Value* barrier, llvm::Value* parity);

  void copy_in(simt::TmaLoadOp fill, llvm::Value* buffer, llvm::Value* barrier);
  void emit_local_load(simt::LocalLoadOp fetch);
  void emit_tma_store(simt::TmaStoreOp store);
  void finish_tma_stores();

  llvm::Value* is_first_lane() { return builder.CreateIsNull(lane_index()); }
  llvm::Value* warpgroup() { return builder.CreateUDiv(warp_index(), builder.getInt32(warpgroup_warps)); }
  llvm::Value* is_in_group(int64_t group) { return builder.CreateICmpEQ(warpgroup(), builder.getInt32(group)); }

  template <class Op>
  bool contains() {
    return kernel.walk([](Op) { return WalkResult::interrupt(); }).wasInterrupted();
  }

  SmallVector<llvm::Value*> maps_;
  DenseMap<Value, Ring> rings_;
  llvm::Value* warp_;
  int64_t chained_mmas_ = 0;
};

}  // namespace inlay::nvidia

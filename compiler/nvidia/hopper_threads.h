// What `sm_90a` adds to the thread-level lowering: products (wgmma.cpp), the copy engine (bulk_loads.cpp,
// bulk_stores.cpp), and the producer with its rings (rings.cpp).
#pragma once

#include "nvidia/cuda_threads.h"
#include "nvidia/tensor_maps.h"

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
  /// The next slot of a ring, and the parity of the lap. It lives in memory until LLVM promotes it.
  struct Cursor {
    llvm::Value* slot;
    llvm::Value* lap;
  };

  struct Ring {
    int64_t slots, slot_bytes, buffers, barriers;
    bool is_fetched;
    Cursor next;  ///< To fill or to take; a thread does only one of these.
    Cursor held;  ///< To release.
  };

  void write_fragments(ArrayRef<llvm::Value*> elements, llvm::Value* buffer, const Panels& panels, llvm::Value* row,
                       llvm::Value* byte);
  void emit_stage(simt::StageOp stage);

  void emit_mma(simt::MmaOp mma);
  void emit_await(simt::AwaitOp await);
  void take_turn();
  void pass_turn();

  void emit_ring(simt::RingOp ring);
  void emit_split(simt::SplitOp split);
  void emit_fill(simt::FillOp fill);
  void emit_take(simt::TakeOp take);
  void emit_release(simt::ReleaseOp release);
  Cursor new_cursor();
  std::pair<llvm::Value*, llvm::Value*> advance(const Ring& ring, const Cursor& cursor);
  llvm::Value* barrier_of(const Ring& ring, llvm::Value* slot, bool full);
  void wait(llvm::Value* barrier, llvm::Value* parity);

  void copy_in(simt::FillOp fill, llvm::Value* buffer, llvm::Value* barrier);
  void emit_fetch(simt::FetchOp fetch);
  void emit_bulk_store(simt::BulkStoreOp store);
  void finish_bulk_stores();

  llvm::Value* is_first_lane() { return builder.CreateIsNull(lane_index()); }
  llvm::Value* warpgroup() { return builder.CreateUDiv(warp_index(), builder.getInt32(group_warps)); }
  llvm::Value* is_in_group(int64_t group) { return builder.CreateICmpEQ(warpgroup(), builder.getInt32(group)); }

  template <class Op>
  bool contains() {
    return kernel.walk([](Op) { return WalkResult::interrupt(); }).wasInterrupted();
  }

  SmallVector<llvm::Value*> maps_;
  DenseMap<Value, Ring> rings_;
  llvm::Value* warp_;
  int64_t chained_products_ = 0;
};

}  // namespace inlay::nvidia

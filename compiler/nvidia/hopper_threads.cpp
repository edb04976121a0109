#include "nvidia/hopper_threads.h"

#include <llvm/IR/IntrinsicsNVPTX.h>

namespace inlay::nvidia {

using namespace simt;

HopperThreads::HopperThreads(func::FuncOp kernel, Arithmetic& arithmetic, ArrayRef<llvm::Value*> maps)
    : CudaThreads(kernel, arithmetic), maps_(maps), warp_(CudaThreads::warp_index()) {
  if (!contains<MmaOp>()) return;
  // The shuffle shows ptxas that the index is the same in all lanes, so that descriptors stay in uniform registers.
  warp_ =
      builder.CreateIntrinsic(llvm::Intrinsic::nvvm_shfl_sync_idx_i32,
                              {builder.getInt32(~0U), warp_, builder.getInt32(0), builder.getInt32(warp_lanes - 1)});
}

void HopperThreads::emit(Operation* op) {
  TypeSwitch<Operation*>(op)
      .Case([&](StageOp) {
        CudaThreads::emit(op);
        ptx("fence.proxy.async.shared::cta;");
      })
      .Case([&](MmaOp mma) { emit_mma(mma); })
      .Case([&](AwaitOp await) { emit_await(await); })
      .Case([&](TakeTurnOp) { take_turn(); })
      .Case([&](PassTurnOp) { pass_turn(); })
      .Case([&](RingOp ring) { emit_ring(ring); })
      .Case([&](SplitOp split) { emit_split(split); })
      .Case([&](FillOp fill) { emit_fill(fill); })
      .Case([&](TakeOp take) { emit_take(take); })
      .Case([&](FetchOp fetch) { emit_fetch(fetch); })
      .Case([&](ReleaseOp release) { emit_release(release); })
      .Case([&](BulkStoreOp store) { emit_bulk_store(store); })
      .Case([&](AwaitCopiesOp await) { ptx("cp.async.bulk.wait_group " + Twine(await.getPending()) + ";"); })
      .Default([&](Operation*) { CudaThreads::emit(op); });
  if (op->getNextNode() == kernel.front().getTerminator() && !isa<SplitOp>(op)) finish_bulk_stores();
}

}  // namespace inlay::nvidia

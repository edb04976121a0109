#include "nvidia/emit/hopper_threads.h"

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
      .Case([&](LocalAllocOp stage) { emit_local_alloc(stage); })
      .Case([&](MmaOp mma) { emit_mma(mma); })
      .Case([&](MmaWaitOp wait) { emit_mma_wait(wait); })
      .Case([&](PingPongWaitOp) { ping_pong_wait(); })
      .Case([&](PingPongArriveOp) { ping_pong_arrive(); })
      .Case([&](RingOp ring) { emit_ring(ring); })
      .Case([&](WarpSpecializeOp split) { emit_warp_specialize(split); })
      .Case([&](TmaLoadOp fill) { emit_tma_load(fill); })
      .Case([&](ConsumerWaitOp take) { emit_consumer_wait(take); })
      .Case([&](LocalLoadOp fetch) { emit_local_load(fetch); })
      .Case([&](ConsumerReleaseOp release) { emit_consumer_release(release); })
      .Case([&](TmaStoreOp store) { emit_tma_store(store); })
      .Case([&](AsyncWaitOp wait) { ptx("cp.async.bulk.wait_group " + Twine(wait.getPending()) + ";"); })
      .Default([&](Operation*) { CudaThreads::emit(op); });
  if (op->getNextNode() == kernel.front().getTerminator() && !isa<WarpSpecializeOp>(op)) finish_tma_stores();
}

/// Writes a warp's 16 rows of a product to a buffer, from its `row` and `byte` on.
void HopperThreads::write_fragments(ArrayRef<llvm::Value*> elements, llvm::Value* buffer, const Panels& panels,
                                    llvm::Value* row, llvm::Value* byte) {
  const int64_t element_bytes = elements[0]->getType()->getPrimitiveSizeInBits() / 8;
  const Layout layout = warp_fragment(std::ssize(elements) * warp_lanes / warp_rows);
  // stmatrix writes 16 x 16 elements; lane l names the row l % 16 of their half l / 16.
  const Layout lanes = element_bytes == 2 ? Layout{.lanes = {{warp_rows, 0, 1}, {2, 1, 8}}} : layout;
  const SwizzledAddress place(builder, buffer, panels, builder.CreateAdd(row, coordinate(lanes, 0)),
                              builder.CreateAdd(byte, times(coordinate(lanes, 1), element_bytes)));
  for (size_t r = 0, size = element_bytes == 2 ? 8 : 2; r < elements.size(); r += size) {
    const Coordinates position = coordinates(layout.registers, r, 2);
    Registers operands{place(position[0], position[1] * element_bytes)};
    operands.append(words_of(elements.slice(r, size)));
    ptx(element_bytes == 2 ? "stmatrix.sync.aligned.m8n8.x4.shared.b16 [$0], {$1, $2, $3, $4};"
                           : "st.shared.v2.b32 [$0], {$1, $2};",
        operands);
  }
}

void HopperThreads::emit_local_alloc(LocalAllocOp stage) {
  Value source = stage.getSource();
  if (tile::element_bytes(source.getType()) == 2 && is_in_fragments(source)) {
    const Layout warps{.warps = layout_of(source).warps};
    const Registers elements = get(source);
    const int64_t block_rows = warp_rows * count(warps.warps, 0),
                  size = std::ssize(elements) * block_rows / tile::shape_of(source)[0];
    set(stage, {shared_address(SharedRange::of(stage).offset)});
    for (int64_t block = 0; block * size < std::ssize(elements); ++block) {
      write_fragments(ArrayRef(elements).slice(block * size, size), scalar(stage), Panels(stage.getType()),
                      builder.CreateAdd(coordinate(warps, 0), builder.getInt32(block * block_rows)),
                      times(coordinate(warps, 1), 2));
    }
  } else {
    CudaThreads::emit(stage.getOperation());
  }
  ptx("fence.proxy.async.shared::cta;");
}

}  // namespace inlay::nvidia

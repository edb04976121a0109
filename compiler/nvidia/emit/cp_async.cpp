// `cp.async`, which copies up to 16 bytes to shared memory, or fewer and then zeros, without passing a register.
#include "nvidia/emit/warp_threads.h"
#include "simt/analysis/buffers.h"
#include "simt/lowering/box_addresses.h"

namespace inlay::nvidia {

using namespace simt;

void WarpThreads::emit(Operation* op) {
  TypeSwitch<Operation*>(op)
      .Case([&](MmaOp mma) { emit_mma(mma); })
      .Case([&](MmaWaitOp wait) { set(wait, get(wait.getSource())); })
      .Case([&](AllocSlotsOp reserve) { set(reserve, {shared_address(SharedRange::of(reserve).offset)}); })
      .Case([&](SlotOp slot) {
        llvm::Value* index = builder.CreateTrunc(scalar(slot.getIndex()), builder.getInt32Ty());
        set(slot, {builder.CreateAdd(scalar(slot.getSlots()), times(index, slot_bytes(slot.getType())))});
      })
      .Case([&](AsyncCopyOp copy) { emit_async_copy(copy); })
      .Case([&](ThreadAsyncCopyOp stash) { emit_thread_async_copy(stash); })
      .Case([&](ThreadLocalLoadOp unstash) { emit_thread_local_load(unstash); })
      .Case([&](AsyncWaitOp wait) {
        ptx("cp.async.commit_group;");
        ptx("cp.async.wait_group " + Twine(wait.getPending()) + ";");
      })
      .Default([&](Operation*) { CudaThreads::emit(op); });
}

void WarpThreads::emit_async_copy(AsyncCopyOp copy) {
  const Box box(copy, indices);
  const BoxAddresses addresses(*this, box, copy.getShape());
  const unsigned inner = box.contiguous.value_or(1), outer = 1 - inner;
  const int64_t element_bytes = tile::element_bytes(element_of(copy.getBuffer())), chunk = vector_bytes / element_bytes;
  const Coordinates chunks{copy.getShape()[outer], llvm::divideCeilSigned(copy.getShape()[inner], chunk)};
  const Layout layout = Layout::coalesced(chunks, 1, 1, cta);

  Registers own(2);
  own[outer] = coordinate(layout, 0);
  own[inner] = times(coordinate(layout, 1), chunk);
  llvm::Value* first = addresses.pointer_to(*this, own);
  const SwizzledAddress to(builder, scalar(copy.getBuffer()), Panels(copy.getBuffer().getType()), own[outer],
                           times(own[inner], element_bytes));

  auto seen_from_own = [&](llvm::Value* bound, unsigned axis) { return builder.CreateNSWSub(bound, own[axis]); };
  auto has_begun = [&](unsigned axis, int64_t at) -> llvm::Value* {
    if (addresses.axes[axis].begin == builder.getInt32(0)) return builder.getTrue();
    return builder.CreateICmpSLE(seen_from_own(addresses.axes[axis].begin, axis), builder.getInt32(at));
  };
  for (int64_t r = 0; r < count(layout.registers); ++r) {
    const Coordinates position = coordinates(layout.registers, r, 2);
    const int64_t row = position[0], column = position[1] * chunk;
    llvm::Value* size = builder.CreateNSWSub(seen_from_own(addresses.axes[inner].end, inner), builder.getInt32(column));
    size = builder.CreateBinaryIntrinsic(llvm::Intrinsic::smin, size, builder.getInt32(chunk));
    size = builder.CreateBinaryIntrinsic(llvm::Intrinsic::smax, size, builder.getInt32(0));
    llvm::Value* inside = builder.CreateICmpSGT(seen_from_own(addresses.axes[outer].end, outer), builder.getInt32(row));
    inside = both(inside, both(has_begun(outer, row), has_begun(inner, column)));

    llvm::Value* down = builder.CreateMul(addresses.axes[outer].stride, builder.getInt64(row));
    llvm::Value* from =
        builder.CreateConstGEP1_64(addresses.element, builder.CreateGEP(addresses.element, first, down), column);
    ptx("@$0 cp.async.cg.shared.global [$1], [$2], 16, $3;",
        {both(is_owner(layout), holds_element(layout, chunks, position)), to(row, column * element_bytes), from,
         builder.CreateSelect(inside, times(size, element_bytes), builder.getInt32(0))});
  }
}

/// The address of this thread's `index`th row.
llvm::Value* WarpThreads::own_row(TypedValue<BufferType> buffer, int64_t index) {
  const int64_t bytes = buffer.getType().bytes() / buffer.getType().getRows();
  return builder.CreateAdd(builder.CreateAdd(scalar(buffer), times(thread_index(), bytes)),
                           builder.getInt32(index * cta.threads() * bytes));
}

void WarpThreads::emit_thread_async_copy(ThreadAsyncCopyOp stash) {
  const BufferType buffer = stash.getBuffer().getType();
  const int64_t bytes = buffer.bytes() / buffer.getRows();
  int64_t index = 0;
  auto copy = [&](llvm::Value* from, llvm::Value* is_inside) {
    // Only whole vectors can go past the first cache.
    ptx(llvm::formatv("cp.async.{0}.shared.global [$0], [$1], {1}, $2;", bytes == vector_bytes ? "cg" : "ca", bytes),
        {own_row(stash.getBuffer(), index++), from,
         builder.CreateSelect(is_inside, builder.getInt32(bytes), builder.getInt32(0))});
  };
  for_each_vector(*this, stash, cast<RankedTensorType>(stash.getTile()), buffer.getColumns(), copy);
}

void WarpThreads::emit_thread_local_load(ThreadLocalLoadOp unstash) {
  const int64_t vector = unstash.getBuffer().getType().getColumns();
  llvm::Value* like = pack(Registers(vector, llvm::Constant::getNullValue(arithmetic.type_of(unstash.getType()))));
  Registers vectors;
  for (int64_t index = 0; index * vector < count(layout_of(unstash).registers); ++index)
    vectors.push_back(load_if(builder.getTrue(), shared_pointer(own_row(unstash.getBuffer(), index)), like));
  set_from_vectors(*this, unstash, vectors);
}

}  // namespace inlay::nvidia

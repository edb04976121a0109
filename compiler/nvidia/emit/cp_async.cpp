// `cp.async`, which copies up to 16 bytes to shared memory, or fewer and then zeros, without passing a register.
#include "nvidia/emit/cuda_threads.h"
#include "simt/lowering/element_pointers.h"

namespace inlay::nvidia {

using namespace simt;

constexpr size_t loads_in_flight = 64;

void CudaThreads::cp_async(llvm::Value* acts, llvm::Value* to, llvm::Value* from, int64_t size, llvm::Value* given) {
  // Only whole vectors can go past the L1 cache.
  ptx(llvm::formatv("@$0 cp.async.{0}.shared.global [$1], [$2], {1}, $3;", size == vector_bytes ? "cg" : "ca", size),
      {acts, to, from, given});
}

void CudaThreads::store_late() {
  for (const auto& [acts, to, value] : std::exchange(late_stores_, {})) store_if(acts, shared_pointer(to), value);
}

void CudaThreads::copy_or_fill(llvm::Value* acts, llvm::Value* to, llvm::Value* from, llvm::Value* is_inside,
                               int64_t width, Value fill) {
  const int64_t size = width * tile::element_bytes(fill.getType());
  llvm::Value* filled = pack(Registers(width, scalar(fill)));
  if (size < word_bytes) {
    if (late_stores_.size() == loads_in_flight) store_late();
    return late_stores_.push_back({acts, to, load_if(both(acts, is_inside), from, filled)});
  }
  if (tile::is_zero(fill))
    return cp_async(acts, to, from, size, builder.CreateSelect(is_inside, builder.getInt32(size), builder.getInt32(0)));
  cp_async(both(acts, is_inside), to, from, size, builder.getInt32(size));
  store_if(both(acts, builder.CreateNot(is_inside)), shared_pointer(to), filled);
}

void CudaThreads::emit_cp_async(AsyncCopyOp copy) {
  const RankedTensorType tile = copy.tile_type();
  const Layout& layout = layout_of(tile);
  const int64_t element_bytes = tile::element_bytes(tile);
  ThreadBox part(*this, copy, tile);
  const BufferAddress address(*this, scalar(copy.getBuffer()), Panels(copy.getBuffer().getType()), tile,
                              copy.getInner(), layout);

  // A vector that the upper bound cuts is padded with zeros.
  const int64_t padded = std::gcd(std::gcd(part.vector, part.box.unbroken_at_start), tile.getDimSize(copy.getInner()));
  const bool pads = tile::is_zero(copy.getFill()) && padded > part.whole_vector && padded * element_bytes >= word_bytes;
  const int64_t width = pads ? padded : part.whole_vector;
  for (int64_t r = 0; r < count(layout.registers); r += width) {
    const Coordinates position = coordinates(layout.registers, r, tile.getRank());
    llvm::Value* acts = both(is_owner(layout), holds_element(layout, tile.getShape(), position));
    if (!pads) {
      llvm::Value* from = width * element_bytes < vector_bytes ? part.next_pointer(r) : part.pointer(r);
      copy_or_fill(acts, address(position), from, part.is_inside(r), width, copy.getFill());
      continue;
    }
    llvm::Value* given =
        builder.CreateBinaryIntrinsic(llvm::Intrinsic::smin, part.elements_to_end(r), builder.getInt32(width));
    given = builder.CreateSelect(part.is_inside(r), times(given, element_bytes), builder.getInt32(0));
    cp_async(acts, address(position), part.pointer(r), width * element_bytes, given);
  }
  store_late();
}

void CudaThreads::emit_cp_async(AsyncGatherOp gather) {
  const auto tile = cast<RankedTensorType>(tile::with_element(gather.getMask().getType(), gather.getFill().getType()));
  const Layout& layout = layout_of(tile);
  const ElementPointers pointers(*this, gather);
  const BufferAddress address(*this, scalar(gather.getBuffer()), Panels(gather.getBuffer().getType()), tile,
                              gather.getInner(), layout);
  const int64_t vector = pointers.vector();
  llvm::Value* fill = pack(scalar(gather.getFill()));
  pointers.by_width([&](int64_t width, ArrayRef<ElementPointers::Element> elements) {
    for (int64_t r = 0; r < count(layout.registers); r += vector) {
      const Coordinates position = coordinates(layout.registers, r, tile.getRank());
      llvm::Value* acts = both(is_owner(layout), holds_element(layout, tile.getShape(), position));
      if (width == vector) {
        copy_or_fill(acts, address(position), elements[r].pointer, elements[r].takes_part, width, gather.getFill());
        continue;
      }
      // The rare way, where a mask or an edge cuts a vector: through registers, an element at a time.
      Registers parts;
      for (const auto& [pointer, takes_part] : elements.slice(r, vector))
        parts.append(unpack(load_if(takes_part, pointer, fill), tile));
      store_if(acts, shared_pointer(address(position)), pack(parts));
    }
    store_late();
    return Registers();
  });
}

void CudaThreads::emit_async_wait(AsyncWaitOp wait) {
  move_rings_on(wait.getRings());
  ptx("cp.async.commit_group;");
  if (wait.getPrologue()) return;
  ptx("cp.async.wait_group " + Twine(wait.getPending()) + ";");
  if (llvm::any_of(wait.getRings(), [&](Value ring) { return rings_[ring].is_read_by_wgmma; })) fence_proxies();
  if (!isa<BarrierOp>(wait->getNextNode())) sync_warp();
}

// Each thread asks for some of the box's lines.
void CudaThreads::emit_prefetch(GlobalBufferOp buffer) {
  constexpr int64_t line_bytes = 128;
  const BufferType type = buffer.getType();
  const Box box(buffer, indices);
  const unsigned inner = *box.contiguous;
  Coordinates shape(2, type.getRows());
  shape[inner] = type.getColumns();
  const BoxAddresses addresses(*this, box, shape);
  const int64_t per_line = line_bytes / tile::element_bytes(type.getElementType());
  const int64_t lines = llvm::divideCeilSigned(shape[inner], per_line);
  llvm::Value* thread = builder.CreateAdd(times(warp_index(), warp_lanes), lane_index());
  for (int64_t first = 0; first < type.getRows() * lines; first += cta.threads()) {
    llvm::Value* line = builder.CreateAdd(thread, builder.getInt32(first));
    Registers position(2, builder.CreateUDiv(line, builder.getInt32(lines)));
    position[inner] = times(builder.CreateURem(line, builder.getInt32(lines)), per_line);
    ptx("@$0 prefetch.global.L2 [$1];", {addresses.contains(*this, position), addresses.pointer_to(*this, position)});
  }
}

}  // namespace inlay::nvidia

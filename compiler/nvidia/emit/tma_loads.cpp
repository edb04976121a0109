// Fills a ring's slot by TMA, and reads one that holds a single row.
#include "nvidia/emit/hopper_threads.h"

namespace inlay::nvidia {

using namespace simt;

void HopperThreads::copy_in(TmaLoadOp fill, llvm::Value* buffer, llvm::Value* barrier) {
  const TmaCopy copy(fill, indices);
  const BoxAddresses addresses(*this, copy.box, copy.shape);
  auto by_tma = [&] {
    ptx("mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], " + Twine(fill.getBuffer().bytes()) + ";", barrier);
    for (int64_t panel = 0; panel < copy.panels.count; ++panel) {
      Registers operands{builder.CreateAdd(buffer, builder.getInt32(panel * copy.panels.bytes)), barrier,
                         maps_[copy.map_number()]};
      operands.append(copy.coordinates(*this, addresses, builder.getInt32(0),
                                       builder.getInt32(panel * copy.panels.swizzle / copy.element_bytes)));
      const size_t rank = operands.size() - 3;
      ptx(llvm::formatv(
              "cp.async.bulk.tensor.{0}d.shared::cluster.global.mbarrier::complete_tx::bytes [$0], [$2, {1}], [$1];",
              rank, operand_list(3, rank)),
          operands);
    }
    return Registers();
  };
  if (!copy.is_ragged) return void(by_tma());

  // The rare way in, for a box that sticks out of its slice at both ends: the producer copies 16 bytes at a time.
  const unsigned inner = copy.inner, outer = 1 - inner;
  auto by_thread = [&] {
    const int64_t chunk = vector_bytes / copy.element_bytes, chunks = copy.shape[inner] / chunk;
    auto body = [&](llvm::Value* cell, const Registers&) {
      ptx(".pragma \"nounroll\";");
      Registers position(2);
      position[outer] = builder.CreateUDiv(cell, builder.getInt32(chunks));
      position[inner] = times(builder.CreateURem(cell, builder.getInt32(chunks)), chunk);
      llvm::Value* size = builder.CreateBinaryIntrinsic(llvm::Intrinsic::smin,
                                                        builder.CreateSub(addresses.axes[inner].end, position[inner]),
                                                        builder.getInt32(chunk));
      const SwizzledAddress to(builder, buffer, copy.panels, position[outer],
                               times(position[inner], copy.element_bytes));
      ptx("cp.async.cg.shared.global [$0], [$1], 16, $2;",
          {to(), addresses.pointer_to(*this, position),
           builder.CreateSelect(addresses.contains(*this, position), times(size, copy.element_bytes),
                                builder.getInt32(0))});
      return Registers();
    };
    loop(builder.getInt32(0), builder.getInt32(copy.shape[outer] * chunks), builder.getInt32(1), {}, body);
    ptx("cp.async.commit_group; cp.async.wait_group 0; fence.proxy.async.shared::cta;");
    ptx("mbarrier.arrive.shared::cta.b64 _, [$0];", barrier);
    return Registers();
  };
  llvm::Value* starts_late = builder.CreateICmpSGT(addresses.axes[outer].begin, builder.getInt32(0));
  llvm::Value* ends_early = builder.CreateICmpSLT(addresses.axes[outer].end, builder.getInt32(copy.shape[outer]));
  branch(both(starts_late, ends_early), by_thread, by_tma);
}

void HopperThreads::emit_local_load(LocalLoadOp fetch) {
  const Layout& layout = layout_of(fetch);
  const int64_t element_bytes = tile::element_bytes(fetch.getType());
  const int64_t vector = std::gcd(layout.vector(0), vector_bytes / element_bytes);
  llvm::Value* own = builder.CreateAdd(scalar(fetch.getBuffer()), times(coordinate(layout, 0), element_bytes));
  llvm::Value* nothing = pack(Registers(vector, llvm::Constant::getNullValue(arithmetic.type_of(fetch.getType()))));
  Registers elements;
  for (int64_t r = 0; r < count(layout.registers); r += vector) {
    const Coordinates position = coordinates(layout.registers, r, 1);
    llvm::Value* pointer = shared_pointer(builder.CreateAdd(own, builder.getInt32(position[0] * element_bytes)));
    elements.append(
        unpack(load_if(holds_element(layout, tile::shape_of(fetch), position), pointer, nothing), fetch.getType()));
  }
  set(fetch, elements);
}

}  // namespace inlay::nvidia

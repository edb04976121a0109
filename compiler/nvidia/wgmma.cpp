// Products on the tensor cores, and the buffers that threads write for them.
#include "nvidia/hopper_threads.h"

namespace inlay::nvidia {

using namespace simt;

void HopperThreads::emit_stage(StageOp stage) {
  const Panels panels(stage.getType());
  const Layout& layout = layout_of(stage.getSource());
  ArrayRef<int64_t> shape = tile::shape_of(stage.getSource());
  const int64_t element_bytes = tile::element_bytes(stage.getSource().getType());
  const int64_t vector = std::gcd(layout.vector(1), vector_bytes / element_bytes);
  const Registers elements = get(stage.getSource());
  auto constant = [&](int64_t value) { return builder.getInt32(value); };

  llvm::Value *owner = is_owner(layout), *own_row = coordinate(layout, 0), *own_column = coordinate(layout, 1);
  for (size_t r = 0; r < elements.size(); r += vector) {
    const Coordinates position = coordinates(layout.registers, r, 2);
    llvm::Value* row = builder.CreateAdd(own_row, constant(position[0]));
    llvm::Value* byte =
        builder.CreateMul(builder.CreateAdd(own_column, constant(position[1])), constant(element_bytes));
    llvm::Value* offset = builder.CreateMul(builder.CreateUDiv(byte, constant(panels.swizzle)), constant(panels.bytes));
    offset = builder.CreateAdd(offset, builder.CreateMul(row, constant(panels.swizzle)));
    offset = builder.CreateAdd(offset, builder.CreateURem(byte, constant(panels.swizzle)));
    store_if(both(owner, holds_element(layout, shape, position)),
             builder.CreatePtrAdd(shared_at(SharedRange::of(stage).offset), swizzled(offset, panels)),
             pack(ArrayRef(elements).slice(r, vector)));
  }
  ptx("fence.proxy.async.shared::cta;");
  set(stage, {shared_address(SharedRange::of(stage).offset)});
}

/// The low word of the descriptor of a buffer, from row or column `first` of the product on. It counts 16 bytes: the
/// address in bits 0 to 13, and from bit 16 the distance between panels, which only matters if they lie along M or N.
llvm::Value* HopperThreads::descriptor(Value buffer, bool depth_is_contiguous, llvm::Value* first) {
  const Panels panels(cast<BufferType>(buffer.getType()));
  const int64_t step = depth_is_contiguous ? panels.swizzle : 2 * panels.bytes / panels.swizzle;
  llvm::Value* address = builder.CreateAdd(scalar(buffer), builder.CreateMul(first, builder.getInt32(step)));
  return builder.CreateOr(builder.CreateLShr(builder.CreateAnd(address, 0x3ffff), 4),
                          (depth_is_contiguous ? 1 : panels.bytes >> 4) << 16);
}

void HopperThreads::emit_mma(MmaOp mma) {
  const Layout& layout = layout_of(mma);
  const int64_t columns = layout.cover(1) / count(layout.warps, 1), block_rows = warp_rows * count(layout.warps, 0);
  auto rhs = cast<BufferType>(mma.getRhs().getType());
  const int64_t depth = mma.getRhsTransposed() ? rhs.getColumns() : rhs.getRows();
  const bool lhs_in_registers = tile::is_tile(mma.getLhs());

  // Where this warpgroup's part of the product starts, and how a descriptor moves on from there.
  const Layout warps{{}, {}, layout.warps};
  struct Described {
    Panels panels;
    bool depth_is_contiguous;
    llvm::Value* low;
  };
  auto describe = [&](Value buffer, bool depth_is_contiguous, llvm::Value* first) {
    return Described{Panels(cast<BufferType>(buffer.getType())), depth_is_contiguous,
                     descriptor(buffer, depth_is_contiguous, first)};
  };
  auto at = [&](const Described& operand, int64_t across, int64_t k) {
    const Panels& panels = operand.panels;
    const int64_t offset = operand.depth_is_contiguous ? panels.offset(across, 2 * k) : panels.offset(k, 2 * across);
    // The high word: the distance between groups of 8 rows, and the swizzle as 1, 2 or 3 for 128, 64 or 32 bytes.
    const uint64_t high = 8 * panels.swizzle >> 4 | (8 - llvm::Log2_64(panels.swizzle)) << 30;
    return builder.CreateOr(
        builder.CreateZExt(builder.CreateAdd(operand.low, builder.getInt32(offset >> 4)), builder.getInt64Ty()),
        high << 32);
  };
  const Described right = describe(mma.getRhs(), mma.getRhsTransposed(), coordinate(warps, 1));
  std::optional<Described> left;
  if (!lhs_in_registers)
    left = describe(mma.getLhs(), !mma.getLhsTransposed(),
                    builder.CreateAnd(coordinate(warps, 0), -wgmma_rows & 0xffffffff));

  // Passing registers through an empty statement keeps LLVM from computing them after the fence.
  Registers sums = get(mma.getAcc()), fragments;
  const bool starts_at_zero = matchPattern(mma.getAcc(), m_PosZeroFloat());
  if (!starts_at_zero && !isa<BlockArgument>(mma.getAcc())) sums = ptx("", {}, sums);
  if (lhs_in_registers) {
    const Registers elements = get(mma.getLhs());
    for (size_t r = 0; r < elements.size(); r += 2) fragments.push_back(pack(ArrayRef(elements).slice(r, 2)));
    fragments = ptx("", {}, fragments);
  }
  ptx("wgmma.fence.sync.aligned;");

  const StringRef type = rhs.getElementType().isF16() ? "f16" : "bf16";
  for (int64_t block = 0; block < layout.cover(0) / block_rows; ++block) {
    for (int64_t column = 0; column < columns; column += wgmma_max_columns) {
      const int64_t width = std::min(columns - column, wgmma_max_columns), size = width / 2;
      MutableArrayRef<llvm::Value*> part = MutableArrayRef(sums).slice((block * columns + column) / 2, size);
      for (int64_t k = 0; k < depth; k += wgmma_depth) {
        Registers inputs = left ? Registers{at(*left, block * block_rows, k)}
                                : Registers(ArrayRef(fragments).slice((block * depth + k) / 4, 4));
        inputs.push_back(at(right, column, k));
        // After the operands: whether to add to the sums, the signs of both factors, and which buffers are MN-major.
        const bool fresh = starts_at_zero && k == 0;
        const std::string text = llvm::formatv(
            "wgmma.mma_async.sync.aligned.m64n{0}k16.f32.{1}.{1} {2}, {3}, ${4}, {5}, 1, 1, {6}{7};", width, type,
            operand_list(0, size), operand_list(size, inputs.size() - 1), size + inputs.size() - 1, int{!fresh},
            !left                       ? ""
            : left->depth_is_contiguous ? "0, "
                                        : "1, ",
            int{!right.depth_is_contiguous});
        llvm::copy(ptx(text, inputs, part, fresh), part.begin());
      }
    }
  }
  ptx("wgmma.commit_group.sync.aligned;");
  set(mma, sums);
}

void HopperThreads::emit_await(AwaitOp await) {
  const std::string text = llvm::formatv("wgmma.wait_group.sync.aligned {0};", await.getPending());
  const Registers sums = get(await.getSource());
  Operation* product = await.getSource().getDefiningOp<MmaOp>();
  if (await.getPending() > 0 && product == await->getPrevNode()) {
    ptx(text);
    return set(await, sums);  // They are still in flight.
  }
  if (await.getPending() == 0 && product && product != await->getPrevNode()) {
    // ptxas would lift the wait above the work that stands before it, unless a block ends here: a loop of one turn.
    ptx("{ .reg .pred never; again: bar.warp.sync 0xffffffff; setp.eq.s32 never, $0, -1; @never bra.uni again; }",
        warp_index());
  }
  set(await, ptx(text, {}, sums));
}

// Each warpgroup waits at a barrier of its own, at which the one before it only arrives.
constexpr int64_t first_turn_barrier = 2;

void HopperThreads::take_turn() {
  ptx("bar.sync $0, " + Twine(2 * group_threads) + ";",
      builder.CreateAdd(warpgroup(), builder.getInt32(first_turn_barrier)));
}

void HopperThreads::pass_turn() {
  llvm::Value* next = builder.CreateURem(builder.CreateAdd(warpgroup(), builder.getInt32(1)),
                                         builder.getInt32(crew.warps / group_warps));
  ptx("bar.arrive $0, " + Twine(2 * group_threads) + ";",
      builder.CreateAdd(next, builder.getInt32(first_turn_barrier)));
}

}  // namespace inlay::nvidia

// Products on the tensor cores, and the buffers that threads write for them.
#include "nvidia/hopper_threads.h"

namespace inlay::nvidia {

using namespace simt;

namespace {

/// How wgmma is told of an operand in shared memory. All distances count 16 bytes.
///
///   bits 0-13    the address
///   bits 16-29   from panel to panel, which only matters if they lie along the product's rows or columns
///   bits 32-45   from 8 rows to the next 8
///   bits 62-63   the swizzle: 1, 2 or 3 for 128, 64 or 32 bytes
class Descriptor {
 public:
  /// Of the part of a buffer that starts at the product's row or column `first`.
  Descriptor(Threads& threads, Value buffer, bool depth_is_contiguous, llvm::Value* first)
      : builder_(threads.builder),
        panels_(cast<BufferType>(buffer.getType())),
        depth_is_contiguous_(depth_is_contiguous) {
    const int64_t step = depth_is_contiguous ? panels_.swizzle : 2 * panels_.bytes / panels_.swizzle;
    llvm::Value* address =
        builder_.CreateAdd(threads.scalar(buffer), builder_.CreateMul(first, builder_.getInt32(step)));
    const int64_t between_panels = depth_is_contiguous ? 1 : panels_.bytes >> 4;
    low_ = builder_.CreateOr(builder_.CreateLShr(builder_.CreateAnd(address, 0x3ffff), 4), between_panels << 16);
  }

  /// From `across` rows or columns further, and from `depth` on.
  llvm::Value* at(int64_t across, int64_t depth) const {
    const int64_t offset = depth_is_contiguous_ ? panels_.offset(across, 2 * depth) : panels_.offset(depth, 2 * across);
    const uint64_t high = 8 * panels_.swizzle >> 4 | (8 - llvm::Log2_64(panels_.swizzle)) << 30;
    llvm::Value* low = builder_.CreateAdd(low_, builder_.getInt32(offset >> 4));
    return builder_.CreateOr(builder_.CreateZExt(low, builder_.getInt64Ty()), high << 32);
  }

  /// The instruction's last immediates.
  std::string transposition() const { return depth_is_contiguous_ ? ", 0" : ", 1"; }

 private:
  llvm::IRBuilderBase& builder_;
  Panels panels_;
  bool depth_is_contiguous_;
  llvm::Value* low_;
};

}  // namespace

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

void HopperThreads::emit_mma(MmaOp mma) {
  const Layout& layout = layout_of(mma);
  const int64_t columns = layout.cover(1) / count(layout.warps, 1), block_rows = warp_rows * count(layout.warps, 0);
  auto rhs = cast<BufferType>(mma.getRhs().getType());
  const int64_t depth = mma.getRhsTransposed() ? rhs.getColumns() : rhs.getRows();

  // Where this warp's part of the product starts; its warpgroup's is at a multiple of 64 rows.
  const Layout warps{.warps = layout.warps};
  const Descriptor right(*this, mma.getRhs(), mma.getRhsTransposed(), coordinate(warps, 1));
  std::optional<Descriptor> left;
  if (!tile::is_tile(mma.getLhs())) {
    llvm::Value* first = builder.CreateAnd(coordinate(warps, 0), static_cast<uint32_t>(-wgmma_rows));
    left.emplace(*this, mma.getLhs(), !mma.getLhsTransposed(), first);
  }
  const std::string transpositions = (left ? left->transposition() : "") + right.transposition();

  // Passing registers through an empty statement keeps LLVM from computing them after the fence.
  Registers sums = get(mma.getAcc()), fragments;
  const bool starts_at_zero = matchPattern(mma.getAcc(), m_PosZeroFloat());
  if (!starts_at_zero && !isa<BlockArgument>(mma.getAcc())) sums = ptx("", {}, sums);
  if (!left) {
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
        Registers inputs = left ? Registers{left->at(block * block_rows, k)}
                                : Registers(ArrayRef(fragments).slice((block * depth + k) / 4, 4));
        inputs.push_back(right.at(column, k));
        // After the operands: whether to add to the sums, and the signs of both factors.
        const bool fresh = starts_at_zero && k == 0;
        const std::string text =
            llvm::formatv("wgmma.mma_async.sync.aligned.m64n{0}k16.f32.{1}.{1} {2}, {3}, ${4}, {5}, 1, 1{6};", width,
                          type, operand_list(0, size), operand_list(size, inputs.size() - 1), size + inputs.size() - 1,
                          int{!fresh}, transpositions);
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
  Operation* before = await->getPrevNode();
  const bool follows_product =
      product && product == (isa_and_present<PassTurnOp>(before) ? before->getPrevNode() : before);
  if (await.getPending() > 0 && follows_product) {
    ptx(text);
    return set(await, sums);  // They are still in flight.
  }
  if (await.getPending() == 0 && product && !follows_product) {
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

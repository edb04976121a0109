// Products that a warpgroup starts together and waits later.
#include "nvidia/emit/cuda_threads.h"
#include "nvidia/emit/matrix_descriptor.h"
#include "simt/passes/passes.h"

namespace inlay::nvidia {

using namespace simt;

/// The last of the instructions that make `elements` in the current block, if there are any.
static llvm::Instruction* last_maker(llvm::BasicBlock* block, ArrayRef<llvm::Value*> elements) {
  llvm::Instruction* last = nullptr;
  for (llvm::Value* element : elements) {
    auto* maker = dyn_cast<llvm::Instruction>(element);
    if (maker && maker->getParent() == block && !isa<llvm::PHINode>(maker) && (!last || last->comesBefore(maker)))
      last = maker;
  }
  return last;
}

void CudaThreads::emit_wgmma(MmaOp mma) {
  const Layout& layout = layout_of(mma);
  const int64_t columns = layout.cover(1) / count(layout.warps, 1), block_rows = warp_rows * count(layout.warps, 0);
  const int64_t k_extent = mma.k_extent(), step = mma_k_bytes / tile::element_bytes(element_of(mma.getRhs()));

  // Where this warp's part of the product starts; its warpgroup's is at a multiple of 64 rows.
  const Layout warps{.warps = layout.warps};
  const Descriptor right(*this, mma.getRhs(), mma.getRhsTransposed(), [&] { return coordinate(warps, 1); });
  std::optional<Descriptor> left;
  if (!tile::is_tile(mma.getLhs())) {
    auto first = [&] { return builder.CreateAnd(coordinate(warps, 0), static_cast<uint32_t>(-wgmma_rows)); };
    left.emplace(*this, mma.getLhs(), !mma.getLhsTransposed(), first);
  }
  // The signs of both factors, which integers lack, and then whether each is transposed.
  const std::string immediates =
      (element_of(mma).isF32() ? ", 1, 1" : "") + (left ? left->transposition() : "") + right.transposition();

  Registers fragments;
  if (!left) {
    const Registers elements = get(mma.getLhs());
    const llvm::IRBuilderBase::InsertPointGuard here(builder);
    // ptxas merges conversions to f8 with their packing only within a basic block, which a wait for a ring would end.
    llvm::Instruction* made =
        is_f8(element_of(mma.getLhs())) ? last_maker(builder.GetInsertBlock(), elements) : nullptr;
    if (made) builder.SetInsertPoint(made->getParent(), std::next(made->getIterator()));
    // Passing registers through an empty statement keeps LLVM from computing them after the fence.
    fragments = ptx("", {}, words_of(elements));
  }
  auto issue = [&](int64_t block, int64_t column, int64_t begin, int64_t end, MutableArrayRef<llvm::Value*> acc,
                   bool afresh) {
    for (int64_t k = begin; k < end; k += step) {
      Registers inputs = left ? Registers{left->at(block * block_rows, k)}
                              : Registers(ArrayRef(fragments).slice((block * k_extent + k) / step * 4, 4));
      inputs.push_back(right.at(column, k));
      const bool fresh = afresh && k == begin;
      const size_t size = acc.size();
      const std::string text = llvm::formatv(
          "wgmma.mma_async.sync.aligned.m64n{0}k{1}.{2}.{3}.{4} {5}, {6}, ${7}, {8}{9};", 2 * size, step,
          type_name(mma, mma), type_name(mma, mma.getLhs()), type_name(mma, mma.getRhs()), operand_list(0, size),
          left ? "$" + std::to_string(size) : operand_list(size, 4), size + inputs.size() - 1, int{!fresh}, immediates);
      llvm::copy(ptx(text, inputs, acc, fresh), acc.begin());
    }
  };

  Registers acc = get(mma.getAcc());
  auto for_each_part = [&](int64_t widest, function_ref<void(int64_t, int64_t, MutableArrayRef<llvm::Value*>)> visit) {
    for (int64_t block = 0; block < layout.cover(0) / block_rows; ++block) {
      for (int64_t column = 0; column < columns; column += widest)
        visit(block, column,
              MutableArrayRef(acc).slice((block * columns + column) / 2, std::min(columns - column, widest) / 2));
    }
  };
  if (promotes_accumulator(mma)) {
    for_each_part(promoted_columns, [&](int64_t block, int64_t column, MutableArrayRef<llvm::Value*> part) {
      for (int64_t k = 0; k < k_extent; k += promotion_interval) {
        Registers narrow(part.begin(), part.end());
        ptx("wgmma.fence.sync.aligned;");
        issue(block, column, k, std::min(k + promotion_interval, k_extent), narrow, true);
        ptx("wgmma.commit_group.sync.aligned;");
        for (auto [sum, term] : llvm::zip(part, ptx("wgmma.wait_group.sync.aligned 0;", {}, narrow)))
          sum = builder.CreateFAdd(sum, term);
        llvm::copy(ptx("", {}, part), part.begin());
      }
    });
    return set(mma, acc);
  }

  const bool starts_at_zero = tile::is_zero(mma.getAcc());
  constexpr int64_t longest_chain = 8;
  // A chain of products in the very same registers would take LLVM quadratic time, so now and then they are renamed.
  auto wait = mma.getAcc().getDefiningOp<MmaWaitOp>();
  const bool is_in_flight = wait && wait.getPending() > 0 && wait.getSource().getDefiningOp() == wait->getPrevNode();
  if (wait && !is_in_flight && ++chained_mmas_ % longest_chain == 0) {
    for (llvm::Value*& sum : acc) sum = ptx("mov.b32 $0, $1;", sum, sum, /*fresh=*/true)[0];
  }
  if (!starts_at_zero && !is_in_flight && !isa<BlockArgument>(mma.getAcc())) acc = ptx("", {}, acc);
  ptx("wgmma.fence.sync.aligned;");
  for_each_part(wgmma_max_columns, [&](int64_t block, int64_t column, MutableArrayRef<llvm::Value*> part) {
    issue(block, column, 0, k_extent, part, starts_at_zero);
  });
  ptx("wgmma.commit_group.sync.aligned;");
  set(mma, acc);
}

// A loop of one iteration.
void CudaThreads::end_block(llvm::Value* natural_number) {
  ptx("{ .reg .pred never; again: bar.warp.sync 0xffffffff; setp.eq.s32 never, $0, -1; @never bra.uni again; }",
      natural_number);
}

void CudaThreads::emit_mma_wait(MmaWaitOp wait) {
  const std::string text = llvm::formatv("wgmma.wait_group.sync.aligned {0};", wait.getPending());
  const Registers acc = get(wait.getSource());
  if (auto mma = wait.getSource().getDefiningOp<MmaOp>(); mma && !mma.getWarpgroup()) return set(wait, acc);
  Operation* product = wait.getSource().getDefiningOp<MmaOp>();
  Operation* before = wait->getPrevNode();
  const bool follows_product =
      product && product == (isa_and_present<PingPongArriveOp>(before) ? before->getPrevNode() : before);
  if (wait.getPending() > 0 && follows_product) {
    ptx(text);
    return set(wait, acc);  // They are still in flight.
  }
  // ptxas would lift the wait above the work that stands before it.
  if (wait.getPending() == 0 && product && !follows_product) end_block(warp_index());
  set(wait, ptx(text, {}, acc));
}

// Each warpgroup waits at a barrier of its own, at which the one before it only arrives.
void CudaThreads::ping_pong_wait(int64_t first_barrier) {
  ptx("bar.sync $0, " + Twine(2 * warpgroup_threads) + ";",
      builder.CreateAdd(warpgroup(), builder.getInt32(first_barrier)));
}

void CudaThreads::ping_pong_arrive(int64_t first_barrier) {
  ptx("bar.arrive $0, " + Twine(2 * warpgroup_threads) + ";",
      builder.CreateAdd(next_warpgroup_, builder.getInt32(first_barrier)));
}

}  // namespace inlay::nvidia

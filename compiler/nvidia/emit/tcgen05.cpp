// The issuer: a warp that owns the CTA's tensor memory, and one of whose lanes starts the MMAs.
//
// Its few bytes of shared memory are an mbarrier and the address of its tensor memory. All consumer warps arrive there
// at their end, and its own MMAs when they are over. It then frees the columns.
#include <llvm/Support/SaveAndRestore.h>

#include "nvidia/arch/blackwell.h"
#include "nvidia/emit/cuda_threads.h"
#include "nvidia/emit/matrix_descriptor.h"
#include "simt/analysis/buffers.h"
#include "simt/passes/passes.h"

namespace inlay::nvidia {

using namespace simt;

namespace {

constexpr int64_t mbarrier_bytes = 8;

/// In a matrix descriptor, this sets tcgen05's apart from wgmma's.
constexpr uint64_t descriptor_version = uint64_t{1} << 46;

int64_t columns_of(func::FuncOp kernel) { return kernel->getAttrOfType<IntegerAttr>(columns_attribute).getInt(); }

}  // namespace

llvm::Value* CudaThreads::issuer_bytes(int64_t offset) {
  return common_address(warp_specialize_of(kernel)->getAttrOfType<IntegerAttr>(issuer_attribute).getInt() + offset);
}

llvm::Value* CudaThreads::is_issuer(WarpSpecializeOp split) {
  return builder.CreateICmpEQ(warp_index(), builder.getInt32(consumer_warps(kernel) + producer_cta(split).warps));
}

void CudaThreads::arrive_after_mmas(llvm::Value* mbarrier) {
  ptx("@$0 tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [$1];", {is_elected(), mbarrier});
}

void CudaThreads::allocate_tensor_memory(WarpSpecializeOp split) {
  when(is_issuer(split), [&] {
    ptx("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [$0], " + Twine(columns_of(kernel)) + ";",
        issuer_bytes(mbarrier_bytes));
    ptx("tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;");
    ptx("@$0 mbarrier.init.shared::cta.b64 [$1], " + Twine(cta.warps + 1) + ";", {is_first_lane(), issuer_bytes(0)});
    fence_proxies();
    fence_before_sync();
  });
}

void CudaThreads::find_tensor_memory() {
  fence_after_sync();
  tensor_memory_ = builder.CreateLoad(builder.getInt32Ty(), shared_pointer(issuer_bytes(mbarrier_bytes)));
}

void CudaThreads::leave_tensor_memory() {
  fence_before_sync();
  sync_warp();
  ptx("@$0 mbarrier.arrive.shared::cta.b64 _, [$1];", {is_first_lane(), issuer_bytes(0)});
}

void CudaThreads::emit_issuer(WarpSpecializeOp split) {
  const llvm::SaveAndRestore<llvm::Value*> own_warps(warp_, builder.getInt32(0));
  const llvm::SaveAndRestore own_cta(cta, issuer_cta(kernel));
  const llvm::SaveAndRestore own_role(is_in_issuer_, true);
  emit(split.getIssuer().front());
  arrive_after_mmas(issuer_bytes(0));
  wait(issuer_bytes(0), builder.getInt32(0));
  fence_after_sync();
  sync_warp();
  ptx("tcgen05.dealloc.cta_group::1.sync.aligned.b32 $0, " + Twine(columns_of(kernel)) + ";", tensor_memory_);
}

void CudaThreads::emit_issue_mma(IssueMmaOp mma) {
  const MmaKind kind(mma);
  const BufferType shape = mma.getAcc().getType();
  const TensorMatrix sums(shape);
  const BufferType rhs = mma.getRhs().getType();
  const int64_t k_extent = mma.getRhsTransposed() ? rhs.getColumns() : rhs.getRows();
  const int64_t step = mma_k_bytes / tile::element_bytes(rhs.getElementType());
  const Descriptor right(*this, mma.getRhs(), mma.getRhsTransposed());
  std::optional<Descriptor> left;
  if (!is_in_tensor_memory(mma.getLhs())) left.emplace(*this, mma.getLhs(), !mma.getLhsTransposed());
  const std::string text = llvm::formatv("tcgen05.mma.cta_group::1.{0} [$0], {1}, $2, $3, {2}$4;", kind.name(),
                                         left ? "$1" : "[$1]", kind.scales > 0 ? "[$5], [$6], " : "");

  auto within = [&](Value slot, int64_t offset) { return builder.CreateAdd(scalar(slot), builder.getInt32(offset)); };
  auto issue = [&](int64_t row, int64_t column, int64_t k) {
    const int64_t scale = k / step * kind.scales, columns = std::min(shape.getColumns() - column, tcgen05_max_columns);
    Registers operands{within(mma.getAcc(), sums.address(row) + column),
                       left ? builder.CreateOr(left->at(row, k), descriptor_version)
                            : within(mma.getLhs(), TensorMatrix(mma.getLhs().getType()).address(row) +
                                                       k / step * mma_k_bytes / word_bytes),
                       builder.CreateOr(right.at(column, k), descriptor_version),
                       builder.getInt32(kind.descriptor(sums.block_rows, columns, scale % word_bytes)),
                       k == 0 ? scalar(mma.getAccumulates()) : builder.getTrue()};
    for (auto [scales, first] : llvm::zip(mma.getScales(), std::array{row, column})) {
      const int64_t group_columns = TensorScales(cast<BufferType>(scales.getType())).group_columns;
      operands.push_back(within(scales, scale / word_bytes * group_columns + first / warp_lanes));
    }
    ptx(text, operands);
  };
  when(is_elected(), [&] {
    for (int64_t row = 0; row < shape.getRows(); row += sums.block_rows) {
      for (int64_t column = 0; column < shape.getColumns(); column += tcgen05_max_columns) {
        for (int64_t k = 0; k < k_extent; k += step) issue(row, column, k);
      }
    }
  });
}

}  // namespace inlay::nvidia

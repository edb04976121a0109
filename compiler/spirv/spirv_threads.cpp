#include "spirv/spirv_threads.h"

#include "spirv/builtins.h"

namespace inlay::spirv {
namespace {

constexpr unsigned local_and_global_fence = 3;

}  // namespace

llvm::Value* SpirvThreads::lane_index() {
  return call_pure(builder, "get_sub_group_local_id", builder.getInt32Ty(), {});
}
llvm::Value* SpirvThreads::warp_index() { return call_pure(builder, "get_sub_group_id", builder.getInt32Ty(), {}); }
llvm::Value* SpirvThreads::group_index(unsigned axis) { return along_grid("get_group_id", axis); }
llvm::Value* SpirvThreads::group_count(unsigned axis) { return along_grid("get_num_groups", axis); }

llvm::Value* SpirvThreads::along_grid(StringRef query, unsigned axis) {
  llvm::Value* size =
      call_pure(builder, query, builder.getInt64Ty(), {builder.getInt32(axis)}, Signedness::as_unsigned);
  return builder.CreateTrunc(size, builder.getInt32Ty());
}

llvm::Value* SpirvThreads::shuffle_xor(llvm::Value* word, int64_t mask) {
  return call_in_place(builder, "intel_sub_group_shuffle_xor", word->getType(), {word, builder.getInt32(mask)},
                       Signedness::as_unsigned);
}

void SpirvThreads::barrier() {
  call_in_place(builder, "barrier", builder.getVoidTy(), {builder.getInt32(local_and_global_fence)},
                Signedness::as_unsigned);
}

llvm::Value* SpirvThreads::shared_memory() {
  if (shared_) return shared_;
  // Named as Clang names a local array. PoCL would otherwise give all work-groups the same one.
  llvm::Function* function = builder.GetInsertBlock()->getParent();
  auto* type = llvm::ArrayType::get(builder.getInt8Ty(), simt::SharedRange::of(kernel).bytes);
  shared_ = new llvm::GlobalVariable(*function->getParent(), type, false, llvm::GlobalValue::InternalLinkage,
                                     llvm::UndefValue::get(type), function->getName() + ".shared", nullptr,
                                     llvm::GlobalValue::NotThreadLocal, local_memory);
  shared_->setAlignment(llvm::Align(16));
  return shared_;
}

AtomicSupport SpirvThreads::atomic_support() {
  return {.scope = builder.getContext().getOrInsertSyncScopeID("device"), .whole_words = true};
}

}  // namespace inlay::spirv

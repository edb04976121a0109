// The descriptors by which wgmma and tcgen05 read shared memory.
#pragma once

#include <llvm/IR/Operator.h>

#include "nvidia/emit/cuda_threads.h"

namespace inlay::nvidia {

/// How an MMA is told of an operand in shared memory. All distances count 16 bytes.
///
///   bits 0-13    the address
///   bits 16-29   from panel to panel, which only matters if they lie along the product's rows or columns
///   bits 32-45   from 8 rows to the next 8
///   bits 62-63   the swizzle: 1, 2 or 3 for 128, 64 or 32 bytes
class Descriptor {
 public:
  /// Of a buffer, or of the part that starts at the product's row or column that `find_first` gives.
  Descriptor(CudaThreads& threads, Value buffer, bool is_k_major, function_ref<llvm::Value*()> find_first = nullptr)
      : builder_(threads.builder),
        start_(threads.shared_start_for_descriptors()),
        panels_(cast<simt::BufferType>(buffer.getType())),
        element_bytes_(tile::element_bytes(simt::element_of(buffer))),
        is_k_major_(is_k_major) {
    auto times = [&](llvm::Value* value, int64_t factor) {
      return builder_.CreateMul(value, builder_.getInt32(factor));
    };
    // If the buffer comes from outside a loop, this goes there too, since `ptxas` would not move it.
    const llvm::IRBuilderBase::InsertPointGuard here(builder_);
    auto* made = dyn_cast<llvm::Instruction>(threads.scalar(buffer));
    if (made && made->getParent() != builder_.GetInsertBlock())
      builder_.SetInsertPoint(made->getInsertionPointAfterDef().value());

    llvm::Value* first = find_first ? find_first() : builder_.getInt32(0);
    llvm::Value* offset = times(first, panels_.width);
    if (!is_k_major) {
      llvm::Value *byte = times(first, element_bytes_), *width = builder_.getInt32(panels_.width);
      offset =
          builder_.CreateAdd(times(builder_.CreateUDiv(byte, width), panels_.bytes), builder_.CreateURem(byte, width));
    }
    llvm::Value* address = builder_.CreateAdd(threads.scalar(buffer), offset);
    const int64_t between_panels = is_k_major ? 1 : panels_.bytes >> 4;
    low_ = builder_.CreateAdd(in_units(address), builder_.getInt32(between_panels << 16));
  }

  static llvm::Value* address_field(llvm::IRBuilderBase& builder, llvm::Value* address) {
    return builder.CreateLShr(builder.CreateAnd(address, 0x3ffff), 4);
  }

  /// From `across` rows or columns further, and from `k` on.
  llvm::Value* at(int64_t across, int64_t k) const {
    const int64_t offset =
        is_k_major_ ? panels_.offset(across, element_bytes_ * k) : panels_.offset(k, element_bytes_ * across);
    const uint64_t high = 8 * panels_.width >> 4 | (8 - llvm::Log2_64(panels_.width)) << 30;
    llvm::Value* low = builder_.CreateAdd(low_, builder_.getInt32(offset >> 4));
    return builder_.CreateOr(builder_.CreateZExt(low, builder_.getInt64Ty()), high << 32);
  }

  /// wgmma's last immediates.
  std::string transposition() const { return element_bytes_ != 2 ? "" : is_k_major_ ? ", 0" : ", 1"; }

 private:
  /// Divides an address term by term, which leaves a slot's descriptor one instruction from the slot's number.
  llvm::Value* in_units(llvm::Value* bytes) const {
    if (isa<llvm::PtrToIntOperator>(bytes) && isa<llvm::Constant>(bytes)) return start_;
    if (auto* sum = dyn_cast<llvm::AddOperator>(bytes))
      return builder_.CreateAdd(in_units(sum->getOperand(0)), in_units(sum->getOperand(1)));
    auto* product = dyn_cast<llvm::MulOperator>(bytes);
    auto* factor = product ? dyn_cast<llvm::ConstantInt>(product->getOperand(1)) : nullptr;
    if (factor && factor->getZExtValue() % 16 == 0)
      return builder_.CreateMul(product->getOperand(0), builder_.getInt32(factor->getZExtValue() / 16));
    return address_field(builder_, bytes);
  }

  llvm::IRBuilderBase& builder_;
  llvm::Value* start_;
  Panels panels_;
  int64_t element_bytes_;
  bool is_k_major_;
  llvm::Value* low_;
};

}  // namespace inlay::nvidia

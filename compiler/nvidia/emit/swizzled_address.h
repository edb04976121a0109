// Addresses in a swizzled buffer.
#pragma once

#include "nvidia/arch/fragments.h"

namespace inlay::nvidia {

/// A row and a byte of a buffer that differ from thread to thread. Addresses have 32 bits.
class SwizzledAddress {
 public:
  SwizzledAddress(llvm::IRBuilderBase& builder, llvm::Value* buffer, Panels panels, llvm::Value* row, llvm::Value* byte)
      : builder_(builder), panels_(panels), buffer_(buffer), row_(row), byte_(byte) {}

  /// The address so many rows and bytes further. Whole periods and panels only add a constant, so a thread needs few
  /// registers for all its addresses.
  llvm::Value* operator()(int64_t rows = 0, int64_t bytes = 0) const {
    if (!panels_.is_swizzled) {
      llvm::Value* offset = builder_.CreateAdd(builder_.CreateMul(row_, builder_.getInt32(panels_.width)), byte_);
      return plus(builder_.CreateAdd(buffer_, offset), rows * panels_.width + bytes);
    }
    const int64_t near_rows = rows % Panels::period, near_bytes = bytes % panels_.width;
    llvm::Value *row = plus(row_, near_rows), *byte = plus(byte_, near_bytes);
    llvm::Value* width = builder_.getInt32(panels_.width);
    llvm::Value* offset = builder_.CreateMul(builder_.CreateUDiv(byte, width), builder_.getInt32(panels_.bytes));
    offset = builder_.CreateAdd(offset, builder_.CreateMul(row, width));
    offset = builder_.CreateAdd(offset, builder_.CreateURem(byte, width));
    llvm::Value* exchange = builder_.CreateAnd(builder_.CreateLShr(offset, 3), panels_.width - vector_bytes);
    return plus(builder_.CreateAdd(buffer_, builder_.CreateXor(offset, exchange)),
                panels_.offset(rows - near_rows, bytes - near_bytes));
  }

 private:
  llvm::Value* plus(llvm::Value* value, int64_t constant) const {
    return constant == 0 ? value : builder_.CreateAdd(value, builder_.getInt32(constant));
  }

  llvm::IRBuilderBase& builder_;
  Panels panels_;
  llvm::Value *buffer_, *row_, *byte_;
};

}  // namespace inlay::nvidia

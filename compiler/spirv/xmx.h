// Products by Intel's XMX instruction, which adds A[8, 16] B[16, 16] to C[8, 16] in a sub-group of 16.
//
// Lane l holds column l of each of the three. So a product's result is the next one's left operand as it stands, and
// one arrangement in shared memory serves both operands: 8 rows of a column lie together, and are one 16-byte read.
//
//   rows 0-7 of column 0 | of column 1 | ... | of column 7 | a gap | of column 8 | ... || rows 8-15 of column 0 | ...
//
// The gap sends threads that write neighbouring runs of a row to different banks.
#pragma once

#include "spirv/spirv_threads.h"

namespace inlay::spirv {

inline constexpr int64_t xmx_rows = 8, xmx_columns = 16, xmx_k = 16;
inline constexpr int64_t columns_between_gaps = 8;

/// Where a column lies among the columns and gaps of a buffer.
inline constexpr int64_t past_gaps(int64_t column) { return column + column / columns_between_gaps; }

/// On `pvc`, turns each `tile.dot` that XMX can do into a `simt.mma`, and chooses the warps to suit them.
LogicalResult use_xmx(func::FuncOp kernel);

class XmxThreads final : public SpirvThreads {
 public:
  using SpirvThreads::SpirvThreads;

  void emit(Operation* op) override;
  AtomicSupport atomic_support() override;

 private:
  void emit_local_alloc(simt::LocalAllocOp stage);
  void emit_mma(simt::MmaOp mma);
  llvm::Value* address(Value buffer, llvm::Value* row, llvm::Value* column);
  llvm::Value* moved(Value buffer, llvm::Value* address, int64_t rows, int64_t columns);
  simt::Registers read(Value buffer, llvm::Value* address, int64_t rows, int64_t columns);
  llvm::Value* vector_of(ArrayRef<llvm::Value*> elements);
};

}  // namespace inlay::spirv

// Elementwise arithmetic on OpenCL's math library.
#pragma once

#include "codegen/arithmetic.h"
#include "spirv/builtins.h"

namespace inlay::spirv {

class OpenClArithmetic final : public Arithmetic {
 public:
  using Arithmetic::Arithmetic;

 private:
  llvm::Value* call_math(StringRef name, bool approximate, ArrayRef<llvm::Value*> operands) override;
  llvm::Value* divide_approximately(llvm::Value* dividend, llvm::Value* divisor) override;
  SmallVector<llvm::Value*, 2> multiply_wide(llvm::Value* a, llvm::Value* b, bool is_signed) override;
  llvm::Value* call(StringRef name, ArrayRef<llvm::Value*> operands, Signedness integers = Signedness::as_signed);
};

}  // namespace inlay::spirv

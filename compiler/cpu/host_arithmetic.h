// Elementwise arithmetic on the host: `exp` and `exp2` of f32 are computed in vectors, and the rest by the C library.
#pragma once

#include "codegen/arithmetic.h"

namespace inlay::cpu {

class HostArithmetic final : public Arithmetic {
 public:
  using Arithmetic::Arithmetic;

 private:
  llvm::Value* call_math(StringRef name, bool approximate, ArrayRef<llvm::Value*> operands) override;
  llvm::Value* call_library(StringRef name, ArrayRef<llvm::Value*> operands);
  llvm::Value* exponential(llvm::Value* x, bool base_two);
};

}  // namespace inlay::cpu

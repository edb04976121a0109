#include "spirv/opencl_arithmetic.h"

namespace inlay::spirv {

/// Applies a built-in of scalars, to each element if the operands are vectors.
llvm::Value* OpenClArithmetic::call(StringRef name, ArrayRef<llvm::Value*> operands, Signedness integers) {
  return on_elements(operands, [&](ArrayRef<llvm::Value*> scalars) {
    return call_pure(builder, name, scalars[0]->getType(), scalars, integers);
  });
}

llvm::Value* OpenClArithmetic::call_math(StringRef name, bool approximate, ArrayRef<llvm::Value*> operands) {
  bool is_native = approximate && operands[0]->getType()->getScalarType()->isFloatTy() &&
                   llvm::is_contained<std::initializer_list<StringRef>>({"exp", "exp2", "log", "log2", "rsqrt"}, name);
  llvm::Value* result = call(((is_native ? "native_" : "") + name).str(), operands);
  if (name != "tanh" && name != "erf") return result;
  // OpenCL lets these stop a few ulp short of their limits, and x (1 + tanh x) would multiply that error by x.
  auto number = [&](double value) { return llvm::ConstantFP::get(result->getType(), value); };
  result = builder.CreateSelect(builder.CreateFCmpOGT(operands[0], number(20)), number(1), result);
  return builder.CreateSelect(builder.CreateFCmpOLT(operands[0], number(-20)), number(-1), result);
}

llvm::Value* OpenClArithmetic::divide_approximately(llvm::Value* dividend, llvm::Value* divisor) {
  if (dividend->getType()->getScalarType()->isFloatTy()) return call("native_divide", {dividend, divisor});
  return builder.CreateFDiv(dividend, divisor);
}

SmallVector<llvm::Value*, 2> OpenClArithmetic::multiply_wide(llvm::Value* a, llvm::Value* b, bool is_signed) {
  if (a->getType()->getScalarSizeInBits() < 32) return Arithmetic::multiply_wide(a, b, is_signed);
  llvm::Value* low = builder.CreateMul(a, b);
  return {low, call("mul_hi", {a, b}, is_signed ? Signedness::as_signed : Signedness::as_unsigned)};
}

}  // namespace inlay::spirv

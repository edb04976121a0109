#include "spirv/builtins.h"

namespace inlay::spirv {
namespace {

/// The Itanium name of a parameter. No built-in that is used repeats a vector or pointer, which would be abbreviated.
std::string mangled(llvm::Type* type, llvm::Type* pointee, Signedness integers) {
  if (auto* vector = dyn_cast<llvm::FixedVectorType>(type))
    return llvm::formatv("Dv{0}_{1}", vector->getNumElements(), mangled(vector->getElementType(), pointee, integers));
  if (type->isPointerTy())
    return llvm::formatv("PU3AS{0}{1}", type->getPointerAddressSpace(), mangled(pointee, pointee, integers));
  if (type->isFloatingPointTy()) return type->isFloatTy() ? "f" : "d";
  StringRef by_width = integers == Signedness::as_signed ? "csil" : "htjm";
  return {by_width[llvm::Log2_32(type->getIntegerBitWidth() / 8)]};
}

llvm::CallInst* call(llvm::IRBuilderBase& builder, StringRef name, llvm::Type* result, ArrayRef<llvm::Value*> operands,
                     Signedness integers, function_ref<void(llvm::Function&)> describe) {
  std::string symbol = llvm::formatv("_Z{0}{1}{2}", name.size(), name, operands.empty() ? "v" : "");
  SmallVector<llvm::Type*> types;
  for (llvm::Value* operand : operands) {
    types.push_back(operand->getType());
    symbol += mangled(operand->getType(), result, integers);
  }
  llvm::Module* module = builder.GetInsertBlock()->getModule();
  auto* callee = cast<llvm::Function>(
      module->getOrInsertFunction(symbol, llvm::FunctionType::get(result, types, false)).getCallee());
  callee->setCallingConv(llvm::CallingConv::SPIR_FUNC);
  callee->setDoesNotThrow();
  describe(*callee);
  llvm::CallInst* instruction = builder.CreateCall(callee, operands);
  instruction->setCallingConv(llvm::CallingConv::SPIR_FUNC);
  return instruction;
}

}  // namespace

llvm::CallInst* call_pure(llvm::IRBuilderBase& builder, StringRef name, llvm::Type* result,
                          ArrayRef<llvm::Value*> operands, Signedness integers) {
  return call(builder, name, result, operands, integers, [](llvm::Function& callee) {
    callee.setDoesNotAccessMemory();
    callee.setWillReturn();
  });
}

llvm::CallInst* call_in_place(llvm::IRBuilderBase& builder, StringRef name, llvm::Type* result,
                              ArrayRef<llvm::Value*> operands, Signedness integers) {
  return call(builder, name, result, operands, integers, [](llvm::Function& callee) { callee.setConvergent(); });
}

}  // namespace inlay::spirv

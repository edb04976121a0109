#include "nvidia/emit/cuda_threads.h"

#include <numbers>

#include <llvm/IR/IntrinsicsNVPTX.h>

#include "simt/analysis/buffers.h"

namespace inlay::nvidia {
namespace {

using simt::Registers;
namespace intrinsic = llvm::Intrinsic;

char constraint_of(llvm::Value* value) {
  llvm::Type* type = value->getType();
  if (type->isFloatTy()) return 'f';
  if (type->isPointerTy() || type->isIntegerTy(64)) return 'l';
  return type->isIntegerTy(1) ? 'b' : type->isIntegerTy(16) ? 'h' : 'r';
}

/// Like "global.v4.b32".
std::string access_form(llvm::Value* pointer, llvm::Type* packed) {
  auto* vector = dyn_cast<llvm::FixedVectorType>(packed);
  return llvm::formatv("{0}{1}.b{2}",
                       pointer->getType()->getPointerAddressSpace() == shared_address_space ? "shared" : "global",
                       vector ? ".v" + std::to_string(vector->getNumElements()) : "", packed->getScalarSizeInBits());
}

}  // namespace

llvm::Value* CudaArithmetic::widen(llvm::Value* value, FloatType from) {
  if (!from.isBF16() || !value->getType()->isVectorTy()) return Arithmetic::widen(value, from);
  // Of a pair, the upper one is in place already.
  llvm::Value* word = builder.CreateBitCast(value, builder.getInt32Ty());
  llvm::Value* pair = builder.CreateVectorSplat(2, builder.CreateShl(word, 16));
  pair = builder.CreateInsertElement(pair, builder.CreateAnd(word, 0xffff0000), 1);
  return builder.CreateBitCast(pair, shaped_like(value, builder.getFloatTy()));
}

llvm::Value* CudaArithmetic::narrow(llvm::Value* value, FloatType to) {
  if (!to.isBF16() || !instructions_.has_bf16_conversions) return Arithmetic::narrow(value, to);
  return builder.CreateBitCast(builder.CreateFPTrunc(value, shaped_like(value, builder.getBFloatTy())),
                               shaped_like(value, builder.getInt16Ty()));
}

llvm::Value* CudaArithmetic::instruction(StringRef opcode, llvm::Value* x) {
  auto* type = llvm::FunctionType::get(x->getType(), {x->getType()}, false);
  llvm::CallInst* call =
      builder.CreateCall(llvm::InlineAsm::get(type, (opcode + ".f32 $0, $1;").str(), "=f,f", false), x);
  call->setDoesNotAccessMemory();
  call->setDoesNotThrow();
  call->addFnAttr(llvm::Attribute::WillReturn);
  return call;
}

llvm::Value* CudaArithmetic::approximation(StringRef name, llvm::Value* x) {
  if (name == "exp")
    return approximation("exp2",
                         builder.CreateFMul(x, llvm::ConstantFP::get(x->getType(), std::numbers::log2e_v<float>)));
  if (name == "exp2") return instruction("ex2.approx.ftz", x);
  if (name == "log2") return instruction("lg2.approx.ftz", x);
  if (name == "rsqrt") return instruction("rsqrt.approx.ftz", x);
  if (name == "tanh" && instructions_.has_tanh) return instruction("tanh.approx", x);
  return nullptr;
}

llvm::Value* CudaArithmetic::call_math(StringRef name, bool approximate, ArrayRef<llvm::Value*> operands) {
  llvm::Type* type = operands[0]->getType();
  if (type->isFloatTy()) {
    if (llvm::Value* result = approximate ? approximation(name, operands[0]) : nullptr) return result;
    // With subnormals kept, these two are within 2 ulp as they are.
    if (name == "rsqrt") return instruction("rsqrt.approx", operands[0]);
    if (name == "exp2") return instruction("ex2.approx", operands[0]);
  }
  const SmallVector<llvm::Type*> types(operands.size(), type);
  const std::string symbol = ("__nv_" + name + (type->isFloatTy() ? "f" : "")).str();
  llvm::Module* module = builder.GetInsertBlock()->getModule();
  return builder.CreateCall(module->getOrInsertFunction(symbol, llvm::FunctionType::get(type, types, false)), operands);
}

llvm::Value* CudaArithmetic::divide_approximately(llvm::Value* dividend, llvm::Value* divisor) {
  if (!divisor->getType()->isFloatTy()) return builder.CreateFDiv(dividend, divisor);
  return builder.CreateFMul(dividend, instruction("rcp.approx.ftz", divisor));
}

llvm::Value* CudaThreads::thread_index() { return builder.CreateIntrinsic(intrinsic::nvvm_read_ptx_sreg_tid_x, {}); }
llvm::Value* CudaThreads::lane_index() { return builder.CreateURem(thread_index(), builder.getInt32(warp_lanes)); }
llvm::Value* CudaThreads::warp_index() { return builder.CreateUDiv(thread_index(), builder.getInt32(warp_lanes)); }

llvm::Value* CudaThreads::group_index(unsigned axis) {
  constexpr intrinsic::ID ids[] = {intrinsic::nvvm_read_ptx_sreg_ctaid_x, intrinsic::nvvm_read_ptx_sreg_ctaid_y,
                                   intrinsic::nvvm_read_ptx_sreg_ctaid_z};
  return builder.CreateIntrinsic(ids[axis], {});
}

llvm::Value* CudaThreads::group_count(unsigned axis) {
  constexpr intrinsic::ID ids[] = {intrinsic::nvvm_read_ptx_sreg_nctaid_x, intrinsic::nvvm_read_ptx_sreg_nctaid_y,
                                   intrinsic::nvvm_read_ptx_sreg_nctaid_z};
  return builder.CreateIntrinsic(ids[axis], {});
}

llvm::Value* CudaThreads::shuffle_xor(llvm::Value* word, int64_t mask) {
  return builder.CreateIntrinsic(
      intrinsic::nvvm_shfl_sync_bfly_i32,
      {builder.getInt32(~0U), word, builder.getInt32(mask), builder.getInt32(warp_lanes - 1)});
}

// Barrier 0 is left for all the launched threads, which may be more than hold tiles.
void CudaThreads::barrier() { ptx("bar.sync 1, " + Twine(cta.threads()) + ";"); }

// No kernel lets the next one start before its own programs end: those that came early would crowd onto the first free
// SMs, which costs more than the launch.
void CudaThreads::wait_for_prior_grids() { ptx("griddepcontrol.wait;"); }

llvm::Value* CudaThreads::shared_memory() {
  llvm::Module& module = *builder.GetInsertBlock()->getModule();
  auto* type = llvm::ArrayType::get(builder.getInt8Ty(), 0);
  return module.getOrInsertGlobal("inlay$shared", type, [&] {
    auto* memory =
        new llvm::GlobalVariable(module, type, false, llvm::GlobalValue::ExternalLinkage, nullptr, "inlay$shared",
                                 nullptr, llvm::GlobalValue::NotThreadLocal, shared_address_space);
    memory->setAlignment(llvm::Align(simt::buffer_alignment));
    return memory;
  });
}

llvm::Value* CudaThreads::shared_address(int64_t offset) {
  return builder.CreateAdd(builder.CreatePtrToInt(shared_memory(), builder.getInt32Ty()), builder.getInt32(offset));
}

void CudaThreads::emit(Operation* op) {
  if (auto stage = dyn_cast<simt::LocalAllocOp>(op)) return emit_local_alloc(stage);
  if (auto call = dyn_cast<tile::CallOp>(op)) return emit_call(call);
  Threads::emit(op);
}

void CudaThreads::emit_call(tile::CallOp call) {
  const auto entry = callees.try_emplace(call.getSource(), call.getCallee()).first;
  const size_t number = entry - callees.begin();
  const auto types = llvm::map_to_vector(call.getOperandTypes(), [&](Type type) { return arithmetic.type_of(type); });
  const llvm::FunctionCallee callee = builder.GetInsertBlock()->getModule()->getOrInsertFunction(
      "inlay_call_" + std::to_string(number),
      llvm::FunctionType::get(arithmetic.type_of(call.getType()), types, false));
  const auto arguments = llvm::map_to_vector(call.getArguments(), [&](Value argument) { return get(argument); });
  Registers results;
  for (int64_t r = 0; r < count(layout(call).registers); ++r) {
    auto own = [&](const Registers& all) { return all[r % all.size()]; };
    results.push_back(builder.CreateCall(callee, llvm::map_to_vector(arguments, own)));
  }
  set(call, results);
}

void CudaThreads::emit_local_alloc(simt::LocalAllocOp stage) {
  const simt::Layout& layout = simt::layout_of(stage.getSource());
  const int64_t element_bytes = tile::element_bytes(stage.getSource().getType());
  const int64_t vector = std::gcd(layout.vector(1), vector_bytes / element_bytes);
  const Registers elements = get(stage.getSource());
  llvm::Value* buffer = shared_address(simt::SharedRange::of(stage).offset);
  const SwizzledAddress place(builder, buffer, Panels(stage.getType()), coordinate(layout, 0),
                              times(coordinate(layout, 1), element_bytes));
  for (size_t r = 0; r < elements.size(); r += vector) {
    const simt::Coordinates position = simt::coordinates(layout.registers, r, 2);
    store_if(both(is_owner(layout), holds_element(layout, tile::shape_of(stage.getSource()), position)),
             shared_pointer(place(position[0], position[1] * element_bytes)),
             pack(ArrayRef(elements).slice(r, vector)));
  }
  set(stage, {buffer});
}

Registers CudaThreads::words_of(ArrayRef<llvm::Value*> elements) {
  const size_t per_word = 8 * word_bytes / elements[0]->getType()->getPrimitiveSizeInBits();
  Registers words;
  for (; !elements.empty(); elements = elements.drop_front(per_word))
    words.push_back(pack(elements.take_front(per_word)));
  return words;
}

AtomicSupport CudaThreads::atomic_support() {
  Builder types(kernel);
  return {builder.getContext().getOrInsertSyncScopeID("device"), true, {types.getF32Type(), types.getF64Type()}};
}

/// PTX has no registers of 8 bits.
Registers CudaThreads::registers_of(llvm::Value* packed) {
  if (packed->getType()->isVectorTy()) return unpack(packed, IntegerType::get(kernel.getContext(), 32));
  return {packed->getType()->isIntegerTy(8) ? builder.CreateZExt(packed, builder.getInt16Ty()) : packed};
}

// A branch would keep a thread's loads from being in flight together, so these are predicated instead.
llvm::Value* CudaThreads::load_if(llvm::Value* condition, llvm::Value* pointer, llvm::Value* otherwise) {
  if (isa<llvm::Constant>(condition)) return Threads::load_if(condition, pointer, otherwise);
  Registers words = registers_of(otherwise);
  const size_t size = words.size();
  words = ptx(llvm::formatv("@${0} ld.{1} {2}, [${3}];", size, access_form(pointer, otherwise->getType()),
                            size > 1 ? operand_list(0, size) : "$0", size + 1),
              {condition, pointer}, words);
  return size > 1 ? pack(words) : builder.CreateTrunc(words[0], otherwise->getType());
}

void CudaThreads::store_if(llvm::Value* condition, llvm::Value* pointer, llvm::Value* value) {
  if (isa<llvm::Constant>(condition)) return Threads::store_if(condition, pointer, value);
  Registers operands{condition, pointer};
  operands.append(registers_of(value));
  const std::string words = operands.size() > 3 ? operand_list(2, operands.size() - 2) : "$2";
  ptx("@$0 st." + access_form(pointer, value->getType()) + " [$1], " + words + ";", operands);
}

std::string CudaThreads::operand_list(size_t first, size_t size) {
  std::string list = "$" + std::to_string(first);
  for (size_t i = 1; i < size; ++i) list += ", $" + std::to_string(first + i);
  return "{" + list + "}";
}

Registers CudaThreads::ptx(const Twine& text, ArrayRef<llvm::Value*> inputs, ArrayRef<llvm::Value*> updated,
                           bool fresh) {
  std::string constraints;
  for (llvm::Value* value : updated) constraints += {'=', constraint_of(value), ','};
  for (llvm::Value* value : inputs) constraints += {constraint_of(value), ','};
  Registers operands(inputs);
  for (size_t i = 0; !fresh && i < updated.size(); ++i) {
    constraints += std::to_string(i) + ",";
    operands.push_back(updated[i]);
  }
  auto types_of = [](ArrayRef<llvm::Value*> values) {
    return llvm::map_to_vector(values, [](llvm::Value* value) { return value->getType(); });
  };
  llvm::Type* result = updated.empty() ? builder.getVoidTy() : updated[0]->getType();
  if (updated.size() > 1) result = llvm::StructType::get(builder.getContext(), types_of(updated));
  auto* type = llvm::FunctionType::get(result, types_of(operands), false);
  llvm::CallInst* call =
      builder.CreateCall(llvm::InlineAsm::get(type, text.str(), constraints + "~{memory}", true), operands);
  call->setConvergent();
  call->setDoesNotThrow();

  if (updated.size() == 1) return {call};
  Registers results;
  for (unsigned i = 0; i < updated.size(); ++i) results.push_back(builder.CreateExtractValue(call, i));
  return results;
}

}  // namespace inlay::nvidia

// What every NVIDIA GPU supplies to the thread-level lowering. A buffer is held as its 32-bit address.
#pragma once

#include "nvidia/emit/swizzled_address.h"
#include "simt/lowering/threads.h"

namespace inlay::nvidia {

inline constexpr unsigned shared_address_space = 3;

/// Conversions and approximations by PTX's instructions, and other math by calls into libdevice.
class CudaArithmetic : public Arithmetic {
 public:
  CudaArithmetic(llvm::IRBuilderBase& builder, const InstructionSet& instructions)
      : Arithmetic(builder), instructions_(instructions) {}

  llvm::Value* widen(llvm::Value* value, FloatType from) override;
  llvm::Value* narrow(llvm::Value* value, FloatType to) override;

 private:
  llvm::Value* call_math(StringRef name, bool approximate, ArrayRef<llvm::Value*> operands) override;
  llvm::Value* divide_approximately(llvm::Value* dividend, llvm::Value* divisor) override;
  llvm::Value* approximation(StringRef name, llvm::Value* x);
  llvm::Value* instruction(StringRef opcode, llvm::Value* x);

  const InstructionSet& instructions_;
};

class CudaThreads : public simt::Threads {
 public:
  using Threads::Threads;

  llvm::Value* lane_index() override;
  llvm::Value* warp_index() override;
  llvm::Value* group_index(unsigned axis) override;
  llvm::Value* group_count(unsigned axis) override;
  llvm::Value* shuffle_xor(llvm::Value* word, int64_t mask) override;
  void barrier() override;
  llvm::Value* shared_memory() override;
  AtomicSupport atomic_support() override;
  llvm::Value* load_if(llvm::Value* condition, llvm::Value* pointer, llvm::Value* otherwise) override;
  void store_if(llvm::Value* condition, llvm::Value* pointer, llvm::Value* value) override;

  using Threads::emit;
  void emit(Operation* op) override;

  /// From Hopper on, a kernel is launched before the one ahead of it has settled, and touches no memory before this.
  void wait_for_prior_grids();

  /// How many threads a program is launched with.
  virtual int64_t launched_threads() { return cta.threads(); }

  /// The sources of the CUDA C++ functions that were called, with their names.
  llvm::MapVector<StringRef, StringRef> callees;

 protected:
  llvm::Value* thread_index();
  llvm::Value* shared_address(int64_t offset);
  llvm::Value* shared_pointer(llvm::Value* address) {
    return builder.CreateIntToPtr(address, builder.getPtrTy(shared_address_space));
  }
  llvm::Value* times(llvm::Value* index, int64_t factor) { return builder.CreateMul(index, builder.getInt32(factor)); }

  /// Neighbouring elements, in as many words as they fill.
  simt::Registers words_of(ArrayRef<llvm::Value*> elements);

  /// Inline PTX that stays where it is. Its results start as `updated`, whose values they replace, and then come its
  /// `inputs`; `$0` is the first of all these. `fresh` results have no value before.
  simt::Registers ptx(const Twine& text, ArrayRef<llvm::Value*> inputs = {}, ArrayRef<llvm::Value*> updated = {},
                      bool fresh = false);

  /// "{$first, ..., $last}".
  static std::string operand_list(size_t first, size_t size);

 private:
  void emit_local_alloc(simt::LocalAllocOp stage);
  void emit_call(tile::CallOp call);
  simt::Registers registers_of(llvm::Value* packed);
};

}  // namespace inlay::nvidia

// The thread-level lowering for tensor cores that each warp drives by itself (mma_sync.cpp), with asynchronous
// copies (copies.cpp).
#pragma once

#include "nvidia/emit/cuda_threads.h"

namespace inlay::nvidia {

class WarpThreads : public CudaThreads {
 public:
  using CudaThreads::CudaThreads;

  using CudaThreads::emit;
  void emit(Operation* op) override;

 private:
  class Fragments;

  void emit_mma(simt::MmaOp mma);
  void multiply(simt::MmaOp mma, ArrayRef<llvm::Value*> a, ArrayRef<llvm::Value*> b,
                MutableArrayRef<llvm::Value*> sums);
  void instruction(simt::MmaOp mma, const Twine& form, ArrayRef<llvm::Value*> a, ArrayRef<llvm::Value*> b,
                   MutableArrayRef<llvm::Value*> sums);

  void emit_async_copy(simt::AsyncCopyOp copy);
  void emit_thread_async_copy(simt::ThreadAsyncCopyOp stash);
  void emit_thread_local_load(simt::ThreadLocalLoadOp unstash);
  llvm::Value* own_row(TypedValue<simt::BufferType> buffer, int64_t index);

  const InstructionSet& instructions_ = instructions_of(kernel);
};

}  // namespace inlay::nvidia

// The thread-level lowering for tensor cores that each warp drives by itself (mma_sync.cpp), with asynchronous
// copies (copies.cpp).
#pragma once

#include "nvidia/cuda_threads.h"

namespace inlay::nvidia {

class WarpThreads : public CudaThreads {
 public:
  WarpThreads(func::FuncOp kernel, Arithmetic& arithmetic, int generation)
      : CudaThreads(kernel, arithmetic), generation_(generation) {}

  using CudaThreads::emit;
  void emit(Operation* op) override;

 private:
  class Fragments;

  void emit_mma(simt::MmaOp mma);
  void multiply(simt::MmaOp mma, ArrayRef<llvm::Value*> a, ArrayRef<llvm::Value*> b,
                MutableArrayRef<llvm::Value*> sums);
  void instruction(simt::MmaOp mma, const Twine& form, ArrayRef<llvm::Value*> a, ArrayRef<llvm::Value*> b,
                   MutableArrayRef<llvm::Value*> sums);

  void emit_copy(simt::CopyOp copy);
  void emit_stash(simt::StashOp stash);
  void emit_unstash(simt::UnstashOp unstash);
  llvm::Value* own_row(TypedValue<simt::BufferType> buffer, int64_t index);

  int generation_;
};

}  // namespace inlay::nvidia

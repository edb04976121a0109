// The thread-level lowering for tensor cores that each warp drives by itself (mma_sync.cpp), with the copies that
// feed them (copies.cpp).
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

  int generation_;
};

}  // namespace inlay::nvidia

// What every Level Zero GPU supplies to the thread-level lowering. A warp is a sub-group, and a program a work-group.
#pragma once

#include "simt/lowering/threads.h"

namespace inlay::spirv {

class SpirvThreads : public simt::Threads {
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

 private:
  llvm::Value* along_grid(StringRef query, unsigned axis);

  llvm::GlobalVariable* shared_ = nullptr;
};

}  // namespace inlay::spirv

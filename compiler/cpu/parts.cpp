#include "cpu/parts.h"

#include <llvm/Transforms/Utils/CodeExtractor.h>

namespace inlay::cpu {
namespace {

constexpr size_t part_instructions = 1000;

}  // namespace

Parts::Cutter::Cutter(Parts& parts, llvm::IRBuilderBase& builder) : parts_(parts), builder_(builder) { start_part(); }

void Parts::Cutter::start_part() {
  llvm::BasicBlock* before = builder_.GetInsertBlock();
  first_ = counted_ =
      llvm::BasicBlock::Create(builder_.getContext(), "part", before->getParent(), before->getNextNode());
  length_ = 0;
  builder_.CreateBr(first_);
  builder_.SetInsertPoint(first_);
}

void Parts::Cutter::may_cut(size_t hidden) {
  length_ += hidden;
  llvm::BasicBlock* last = builder_.GetInsertBlock();
  for (; counted_ != last; counted_ = counted_->getNextNode()) length_ += counted_->size();
  if (length_ + last->size() < part_instructions) return;
  parts_.parts_.push_back({first_, last});
  start_part();
}

void Parts::outline() {
  if (parts_.empty()) return;
  const llvm::CodeExtractorAnalysisCache analysis(*parts_[0].first->getParent());
  for (const auto& [first, last] : std::exchange(parts_, {})) {
    SmallVector<llvm::BasicBlock*> blocks{first};
    while (blocks.back() != last) blocks.push_back(blocks.back()->getNextNode());
    llvm::CodeExtractor(blocks).extractCodeRegion(analysis);
  }
}

}  // namespace inlay::cpu

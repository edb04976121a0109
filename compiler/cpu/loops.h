// Structured loops and branches on LLVM's builder, and the sweep of a tile in strips.
#pragma once

#include "prelude.h"

namespace inlay::cpu {

using Values = SmallVector<llvm::Value*, 4>;

/// Elements that are computed together, as one vector: `lanes` of them, from `position` on, `step` apart along `axis`.
/// A strip of one lane is a scalar, and its axis means nothing.
struct Strip {
  Values position;
  unsigned axis = 0;
  unsigned lanes = 1;
  int64_t step = 1;
  llvm::SmallDenseMap<Value, llvm::Value*> known{};  ///< The tiles whose elements here have been computed.
};

/// The lanes of a full strip. It is the same on all processors, so that sums are added in the same order on all.
inline constexpr unsigned strip_lanes = 16;

/// The axis along which elements are neighbours in row-major order: the last that is longer than 1.
unsigned inner_axis(ArrayRef<int64_t> shape);

class LoopBuilder : public llvm::IRBuilder<> {
 public:
  using IRBuilder::IRBuilder;

  /// Gives what the side that ran gave.
  Values branch(llvm::Value* condition, function_ref<Values()> if_true, function_ref<Values()> if_false);
  void when(llvm::Value* condition, function_ref<void()> if_true, function_ref<void()> if_false = nullptr);

  /// A do-while loop. The body updates the carried values, and says whether to go round again.
  Values repeat(Values carried, function_ref<llvm::Value*(Values& carried)> body);

  /// Loops from `begin` while below `end`, at least once.
  Values count(llvm::Value* begin, llvm::Value* end, int64_t step, Values carried,
               function_ref<Values(llvm::Value* index, Values carried)> body);
  void count(llvm::Value* begin, llvm::Value* end, int64_t step, function_ref<void(llvm::Value* index)> body);

  /// Covers [0, extent) with a loop over pieces of `size` and one shorter piece, so that no lane is ever padding.
  void pieces(int64_t extent, int64_t size, function_ref<void(llvm::Value* begin, unsigned size)> body);

  /// Covers a shape with strips of up to `lanes`, in row-major order.
  void sweep(ArrayRef<int64_t> shape, unsigned lanes, function_ref<void(Strip&)> body);

  /// A scalar in each of `lanes`, and the type that this has.
  llvm::Value* spread(llvm::Value* scalar, unsigned lanes);
  static llvm::Type* vector_of(llvm::Type* element, unsigned lanes);

  llvm::Value* plus(llvm::Value* index, int64_t offset);
  llvm::Value* times(llvm::Value* index, int64_t factor);

 private:
  llvm::BasicBlock* new_block(StringRef name);
};

}  // namespace inlay::cpu

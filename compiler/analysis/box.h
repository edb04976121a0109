// Where a box lies in its root view, and how wide its accesses may be.
#pragma once

#include "analysis/indices.h"
#include "analysis/remarks.h"
#include "analysis/window.h"

namespace inlay {

/// The most bytes that a thread moves at once.
inline constexpr int64_t vector_bytes = 16;

struct Box {
  /// Builds what it needs before `access`, whose operands are a view and then its offsets.
  Box(Operation* access, IndexAnalysis& indices);

  /// The origins are those of the box.
  Window window;

  /// The axis of the box whose stride is 1.
  std::optional<unsigned> contiguous;

  /// Runs of this many elements along that axis, starting at a multiple of it, are aligned in memory.
  int64_t aligned = 1;

  /// Runs of this many, at most `aligned`, may be cut by the upper bound but not by the lower one.
  int64_t unbroken_at_start = 1;

  /// Runs of this many, at most those, are wholly inside the bounds or wholly outside.
  int64_t unbroken = 1;

  /// Why runs of `vector_bytes` are not aligned, unless they are.
  MaybeObstacle misalignment() const;

 private:
  enum class Limit { none, address, stride, offset };

  /// The first thing that lowered `aligned`.
  Limit limit_ = Limit::none;
};

}  // namespace inlay

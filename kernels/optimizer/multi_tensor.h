// One launch that applies a rule to many tensors.
//
// Each tensor is cut into *pieces* of a fixed size, and a program updates one piece. It finds its tensor in a table on
// the device. Every piece has its own count of steps: no program reads what another writes, so the counts advance in
// the same launch.
#pragma once

#include <inlay/inlay.h>
#include <inlay/ops/optimizer.h>

#include <compare>
#include <map>
#include <vector>

namespace inlay::ops {

constexpr int64_t piece_elements = 2048;

/// Each tensor's moments start at a multiple of this many elements: a line of a GPU's cache.
constexpr int64_t moment_alignment = 32;

/// An empty tensor has a piece too, which counts its steps.
inline int64_t pieces_of(int64_t elements) { return elements == 0 ? 1 : cdiv(elements, piece_elements); }

/// A parameter, and where its state starts.
struct Tracked {
  Tensor parameter;
  int64_t first_moment, first_count;
};

/// What the tensors of one launch have in common.
struct BatchKind {
  DType parameter, gradient;
  int strided_axes;  ///< 0 for contiguous tensors of whole, aligned vectors.

  auto operator<=>(const BatchKind&) const = default;
};

struct Batch {
  std::vector<int64_t> table;
  int64_t programs = 0;
};

using Batches = std::map<BatchKind, Batch>;

void add_to_batches(Batches& batches, const Tracked& tracked, const Tensor& gradient);

/// `table` is the batch's, on the device. `moments` is `f32[rule.moments, any]`, and `counts` is `i64`.
void launch_batch(const BatchKind& kind, const Batch& batch, const Tensor& table, const Rule& rule,
                  const Tensor& moments, const Tensor& counts, const Stream& stream);

}  // namespace inlay::ops

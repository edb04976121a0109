// Scaled dot-product attention.
#pragma once

#include <inlay/stream.h>
#include <inlay/tensor.h>

#include <optional>

namespace inlay::ops {

struct AttentionOptions {
  /// Aligned bottom right: with e = keys - queries, query i sees keys j <= i + e.
  bool causal = false;
  /// What multiplies the scores; 1 / sqrt(head size) unless given.
  std::optional<double> scale = {};
  Stream stream = {};

  // Where to put the results, instead of new tensors. They must not overlap the inputs.
  std::optional<Tensor> out = {};
  std::optional<Tensor> lse = {};
};

struct AttentionResult {
  Tensor out;  ///< `[batch, queries, head, v's head size]`, in the dtype of `q`.
  Tensor lse;  ///< `f32`, `[batch, head, queries]`: the natural logarithm of the sum of exp(score).
};

/// softmax(scale q k^T) v on `[batch, length, head, size]` tensors of one dtype: `f32`, `f16` or `bf16`. Head sizes
/// go up to 256, and the heads of `k` and `v` divide those of `q`. A query that sees no key gives 0, and an `lse` of
/// -inf. Nothing but the results is allocated.
///
///     Tensor y = ops::attention(q, k, v, {.causal = true}).out;
AttentionResult attention(const Tensor& q, const Tensor& k, const Tensor& v, const AttentionOptions& options = {});

}  // namespace inlay::ops

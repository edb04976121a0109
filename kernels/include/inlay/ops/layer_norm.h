// Layer normalization.
#pragma once

#include <inlay/stream.h>
#include <inlay/tensor.h>

#include <optional>

namespace inlay::ops {

struct LayerNormOptions {
  double eps = 1e-5;
  Stream stream = {};

  // Where to put the results, instead of new tensors. `out` may be `x` itself, but must not overlap it otherwise.
  std::optional<Tensor> out = {};
  std::optional<Tensor> mean = {};
  std::optional<Tensor> rstd = {};
};

struct LayerNormResult {
  Tensor out;   ///< With the shape and dtype of `x`.
  Tensor mean;  ///< `f32`, with the shape of `x` less its last axis.
  Tensor rstd;  ///< Likewise: 1 / sqrt(variance + eps).
  Tensor sum;   ///< What was normalized, which is `x`.
};

/// `(x - mean) * rstd * weight + bias` over the last axis, with the biased variance. `x`, `weight` and `bias` are each
/// `f32`, `f16` or `bf16`.
///
///     Tensor y = ops::layer_norm(x, gain, std::nullopt, {.eps = 1e-12}).out;
LayerNormResult layer_norm(const Tensor& x, const std::optional<Tensor>& weight = {},
                           const std::optional<Tensor>& bias = {}, const LayerNormOptions& options = {});

}  // namespace inlay::ops

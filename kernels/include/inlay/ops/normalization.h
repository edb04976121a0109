// Layer and root-mean-square normalization over the last axis, forward and backward.
#pragma once

#include <inlay/stream.h>
#include <inlay/tensor.h>

#include <cstdint>
#include <optional>

namespace inlay::ops {

/// What is normalized is `sum = dropout(x + input_bias) + residual`. A backward pass takes its forward pass's options.
struct NormOptions {
  double eps = 1e-5;
  double dropout = 0;  ///< The chance that an element is dropped. Which are is a function of `seed`, row and column.
  uint64_t seed = 0;
  std::optional<Tensor> input_bias = {};  ///< A vector.
  std::optional<Tensor> residual = {};    ///< In the shape of `x`.
  bool keep_sum = true;                   ///< Without a backward pass or another use, `sum` need not be written.
  std::optional<Tensor> grad_sum = {};    ///< Backward: the gradient from other uses of `sum`, as in a pre-norm block.
  Stream stream = {};

  // Where to put the results, instead of new tensors. One in the shape of `x` may be an input of that shape itself,
  // but must not overlap it otherwise.
  std::optional<Tensor> out = {}, mean = {}, rstd = {}, sum = {};
  std::optional<Tensor> dx = {}, dweight = {}, dbias = {}, dinput_bias = {}, dresidual = {};
};

struct NormResult {
  Tensor out;   ///< With the shape and dtype of `x`.
  Tensor mean;  ///< `f32`, with the shape of `x` less its last axis. Zeros for `rms_norm`, which subtracts nothing.
  Tensor rstd;  ///< Likewise: 1 / sqrt(variance + eps).
  Tensor sum;   ///< In the dtype of `residual`, else of `x`. It is `x` itself where nothing is fused.
};

/// Each has the shape and dtype of its input, and is unassigned if there was no such input.
struct NormGradients {
  Tensor dx, dweight, dbias, dinput_bias;
  Tensor dresidual;  ///< `dx` itself where the two are equal and no tensor was given for this one.
};

/// `(sum - mean) * rstd * weight + bias`, with the biased variance. Each tensor is `f32`, `f16` or `bf16`.
///
///     Tensor y = ops::layer_norm(x, gain, std::nullopt, {.eps = 1e-12, .residual = skip}).out;
NormResult layer_norm(const Tensor& x, const std::optional<Tensor>& weight = {}, const std::optional<Tensor>& bias = {},
                      const NormOptions& options = {});

/// `sum / sqrt(mean(sum^2) + eps) * weight`.
NormResult rms_norm(const Tensor& x, const std::optional<Tensor>& weight = {}, const NormOptions& options = {});

/// Every gradient, the same bit for bit from call to call. Of `x`, `bias`, `input_bias` and `residual`, only the shapes
/// and dtypes are used.
///
///     const ops::NormResult y = ops::layer_norm(x, gain, shift, options);
///     const ops::NormGradients gradients = ops::layer_norm_backward(dy, x, gain, shift, y, options);
NormGradients layer_norm_backward(const Tensor& grad_out, const Tensor& x, const std::optional<Tensor>& weight,
                                  const std::optional<Tensor>& bias, const NormResult& result,
                                  const NormOptions& options = {});

NormGradients rms_norm_backward(const Tensor& grad_out, const Tensor& x, const std::optional<Tensor>& weight,
                                const NormResult& result, const NormOptions& options = {});

}  // namespace inlay::ops

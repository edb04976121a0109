// A fully connected layer, with what usually follows it.
#pragma once

#include <inlay/stream.h>
#include <inlay/tensor.h>

#include <cstdint>
#include <optional>

namespace inlay::ops {

/// The function that `linear` applies. `gelu` is the exact one, defined by erf, and `gelu_tanh` approximates it.
enum class Activation : uint8_t { none, relu, gelu, gelu_tanh, silu, tanh };

/// The options of `linear`.
struct LinearOptions {
  Activation activation = Activation::none;  ///< Applied after the bias.
  std::optional<Tensor> residual = {};       ///< Added after the activation. It has the shape of the result.
  /// An `i32` scalar on the device, which says that only the first so many rows of the result are wanted. The others
  /// are not computed, so they hold no meaningful values.
  std::optional<Tensor> rows = {};
  Stream stream = {};              ///< The stream to work in.
  std::optional<Tensor> out = {};  ///< Where to put the result, instead of a new tensor. It may be `residual`.
};

/// Computes `activation(x weight^T + bias) + residual`. `x` is `[..., inputs]` and `weight` is `[outputs, inputs]`.
/// They have one dtype, which is also the result's.
///
///     Tensor inner = ops::linear(x, weight, bias, {.activation = ops::Activation::gelu});
Tensor linear(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias = {},
              const LinearOptions& options = {});

}  // namespace inlay::ops

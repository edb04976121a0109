// A fully connected layer, with what usually follows it.
#pragma once

#include <inlay/stream.h>
#include <inlay/tensor.h>

#include <cstdint>
#include <optional>

namespace inlay::ops {

/// `gelu` is x Phi(x), as defined by erf; `gelu_tanh` is its approximation by tanh.
enum class Activation : uint8_t { none, relu, gelu, gelu_tanh, silu, tanh };

struct LinearOptions {
  Activation activation = Activation::none;
  std::optional<Tensor> residual = {};  ///< In the shape of the result, and added after the activation.
  /// An `i32` scalar, for a number that only the device knows: so many rows are needed, in row-major order. The others
  /// cost nothing, and their results are unspecified.
  std::optional<Tensor> rows = {};
  Stream stream = {};
  std::optional<Tensor> out = {};  ///< May be `residual` itself, but must not overlap an input otherwise.
};

/// `activation(x weight^T + bias) + residual`. `x` is `[..., inputs]` and `weight` is `[outputs, inputs]`, of one
/// dtype, which is also the result's.
///
///     Tensor inner = ops::linear(x, weight, bias, {.activation = ops::Activation::gelu});
Tensor linear(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias = {},
              const LinearOptions& options = {});

}  // namespace inlay::ops

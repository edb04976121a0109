// The activations of `linear`, in few instructions: the tensor cores are idle while they run.
#pragma once

#include <inlay/language.h>
#include <inlay/ops/linear.h>

#include <numbers>

namespace inlay::ops {

/// x (1 + tanh(u)) / 2, for a result of 16 bits.
inline Tile gate_by_tanh(const Tile& x, const Tile& u) {
  const Tile half = x * 0.5F;
  return fma(half, fast::tanh(u), half);
}

/// A minimax fit of x Phi(x), within 3e-5. Its polynomial falls again soon after 6, where tanh has long been 1.
inline Tile rough_gelu(const Tile& x) {
  const Tile square = fmin(x * x, 36);
  return gate_by_tanh(x, x * fma(fma(square, -3.51516852e-4F, 3.70056464e-2F), square, 0.797507884F));
}

/// Phi(-|x|) is exp(-x^2 / 2) times a minimax polynomial in 1 / (1 + 0.28 |x|), within 1e-8.
inline Tile fine_gelu(const Tile& x) {
  const Tile t = 1 / fma(abs(x), 0.28F, 1);
  Tile sum = t * -0.105808478F;
  for (float coefficient : {0.389874965F, -0.236995003F, 0.268911381F, 0.0674962709F, 0.116520855F})
    sum = (sum + coefficient) * t;
  const Tile tail = sum * exp(x * x * -0.5F);
  return x * where(x < 0, tail, 1 - tail);
}

/// `x` is `f32`, and the result will be rounded to `dtype`.
inline Tile activate(const Tile& x, Activation activation, DType dtype) {
  constexpr float root_two_over_pi = std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
  auto gate = [&](const Tile& u) { return dtype == f32 ? x * sigmoid(2 * u) : gate_by_tanh(x, u); };
  switch (activation) {
    case Activation::relu: return max(x, 0);
    case Activation::gelu: return dtype == f32 ? fine_gelu(x) : rough_gelu(x);
    case Activation::gelu_tanh: return gate(x * fma(x * x, 0.044715F * root_two_over_pi, root_two_over_pi));
    case Activation::silu: return gate(x * 0.5F);
    case Activation::tanh: return dtype == f32 ? tanh(x) : fast::tanh(x);
    case Activation::none: break;
  }
  return x;
}

}  // namespace inlay::ops

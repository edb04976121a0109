// Stochastic rounding to 16 bits: a value goes to either neighbour with the probability that keeps its mean.
//
// Random bits are added to the bits of the `f32` that will be dropped, and the sum is truncated. They are a hash of the
// step, the element's index and the value, so there is no generator to seed or to save, and two copies of a parameter
// stay equal whichever optimizer, group or rank holds them.
#pragma once

#include <inlay/inlay.h>

namespace inlay::ops {

/// MurmurHash3's finalizer, a bijection of `u32`. Philox for each element would make the step compute-bound.
inline Tile hash_bits(Tile bits) {
  bits = (bits ^ (bits >> 16)) * 0x85EBCA6BU;
  bits = (bits ^ (bits >> 13)) * 0xC2B2AE35U;
  return bits ^ (bits >> 16);
}

/// Gives `f32` values that `dtype` holds exactly, and leaves alone those that it already holds. NaN and magnitudes
/// beyond its greatest are left to the conversion to nearest, so chance never causes an overflow.
inline Tile round_stochastically(const Tile& values, DType dtype, const Tile& step, const Tile& indices) {
  constexpr uint32_t sign_bit = 1U << 31, golden_ratio = 0x9E3779B9;
  const int dropped_bits = dtype == bf16 ? 16 : 13;
  const float greatest = dtype == bf16 ? 0x1.FEp127F : 0x1.FFCp15F;
  const Tile bits = values.bitcast(u32), magnitude = abs(values);
  const Tile random = hash_bits(hash_bits(step.to(u32)) + indices.to(u32) * golden_ratio + bits) >> (32 - dropped_bits);
  auto round_normal = [&](const Tile& x) { return ((x.bitcast(u32) + random) & (~0U << dropped_bits)).bitcast(f32); };

  // The subnormals of `f16` are spaced like its least normal numbers, so they are rounded among those.
  constexpr float least_normal = 0x1p-14F;
  const Tile offset = where(magnitude < least_normal, least_normal, 0);
  const Tile rounded = dtype == bf16 ? round_normal(magnitude) : round_normal(magnitude + offset) - offset;
  return where(magnitude <= greatest, (rounded.bitcast(u32) | (bits & sign_bit)).bitcast(f32), values);
}

}  // namespace inlay::ops

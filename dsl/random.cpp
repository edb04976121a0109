// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), in tile arithmetic.
#include <inlay/elementwise.h>
#include <inlay/random.h>

#include <array>
#include <numbers>

#include "values.h"

namespace inlay {

using namespace detail;

namespace {

std::array<Tile, 2> words_of(const Tile& tile, std::string_view role) {
  const Value value = numeric(tile.value());
  const Tile wide = Tile(value.dtype == u64 ? value : index(value, role)).to(u64);
  return {wide.to(u32), (wide >> 32).to(u32)};
}

std::array<Tile, 4> philox(const Tile& seed, const Tile& offsets) {
  constexpr uint32_t multipliers[] = {0xD2511F53, 0xCD9E8D57}, key_steps[] = {0x9E3779B9, 0xBB67AE85};
  std::array<Tile, 2> key = words_of(seed, "the seed");
  const auto [low, high] = words_of(offsets, "an offset");
  std::array<Tile, 4> x = {low, high, zeros({}, u32), zeros({}, u32)};
  for (int round = 0; round < 10; ++round) {
    x = {mulhi(x[2], multipliers[1]) ^ x[1] ^ key[0], x[2] * multipliers[1],
         mulhi(x[0], multipliers[0]) ^ x[3] ^ key[1], x[0] * multipliers[0]};
    key = {key[0] + key_steps[0], key[1] + key_steps[1]};
  }
  return x;
}

Tile fraction(const Tile& bits) { return (bits >> 8).to(f32) * 0x1p-24; }

/// The Box-Muller transform, before its cosine or sine. The logarithm's argument is in (0, 1].
std::pair<Tile, Tile> radius_and_angle(const Tile& first, const Tile& second) {
  return {sqrt(-2 * log(1 - fraction(first))), 2 * std::numbers::pi * fraction(second)};
}

/// Four tiles of one shape, interleaved along the last axis. Only broadcasts and reshapes are used, so each thread of
/// a GPU computes the elements that it is to hold.
Tile interleave(const std::array<Tile, 4>& parts) {
  Shape shape = parts[0].shape();
  if (shape.empty()) shape.push_back(1);
  auto as_column = [&](const Tile& part) { return part.reshape({-1, shape[-1], 1}); };
  Tile result = as_column(parts[0]);
  for (int i = 1; i < 4; ++i) result = where(arange(4) == i, as_column(parts[i]), result);
  shape[-1] *= 4;
  return result.reshape(shape);
}

}  // namespace

Tile random_bits(const Tile& seed, const Tile& offsets, Location at) {
  const Operation operation("random_bits", at);
  return philox(seed, offsets)[0];
}

Tile uniform(const Tile& seed, const Tile& offsets, Location at) {
  const Operation operation("uniform", at);
  return fraction(philox(seed, offsets)[0]);
}

Tile normal(const Tile& seed, const Tile& offsets, Location at) {
  const Operation operation("normal", at);
  const std::array<Tile, 4> bits = philox(seed, offsets);
  const auto [radius, angle] = radius_and_angle(bits[0], bits[1]);
  return radius * cos(angle);
}

Tile random_bits4(const Tile& seed, const Tile& offsets, Location at) {
  const Operation operation("random_bits4", at);
  return interleave(philox(seed, offsets));
}

Tile uniform4(const Tile& seed, const Tile& offsets, Location at) {
  const Operation operation("uniform4", at);
  return fraction(random_bits4(seed, offsets));
}

Tile normal4(const Tile& seed, const Tile& offsets, Location at) {
  const Operation operation("normal4", at);
  const std::array<Tile, 4> bits = philox(seed, offsets);
  const auto [r, a] = radius_and_angle(bits[0], bits[1]);
  const auto [s, b] = radius_and_angle(bits[2], bits[3]);
  return interleave({r * cos(a), r * sin(a), s * cos(b), s * sin(b)});
}

}  // namespace inlay

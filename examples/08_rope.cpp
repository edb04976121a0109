// Lesson 8: rotary position embeddings. Views of views, strides, and working in place.
//
// RoPE pairs element d of a head with element d + size / 2, and turns each pair by an angle that grows with the
// token's position.
#include "lesson.h"

using namespace inlay;

// `x` and `y` are [batch, position, head, size], and the tables [position, size / 2]. A program takes one token.
const Kernel rotate_pairs("rope", [](View x, View cosines, View sines, View y, int heads, int half) {
  Tile position = program_id(0), batch = program_id(1);
  View from = x(batch, position, all, all), to = y(batch, position, all, all);

  // Two boxes bring the partners to the same place of two tiles. The angles are [1, half], and broadcast over heads.
  Tile a = from.load({0, 0}, {heads, half}), b = from.load({0, half}, {heads, half});
  Tile c = cosines.load({position, 0}, {1, half}), s = sines.load({position, 0}, {1, half});

  // Everything is read before anything is written, so `x` and `y` may be the same tensor.
  to.store({0, 0}, a * c - b * s);
  to.store({0, half}, a * s + b * c);
});

void rope(const Tensor& x, const Tensor& cosines, const Tensor& sines, const Tensor& y, const Stream& stream = {}) {
  const Shape& shape = x.shape();
  const int heads = static_cast<int>(shape[2]), half = static_cast<int>(shape[3] / 2);
  rotate_pairs({.grid = {shape[1], shape[0]}, .stream = stream, .warps = 8}, x, cosines, sines, y, heads, half);
}

int main() {
  return lesson::run([] {
    const int length = 20, heads = 6, size = 96, half = size / 2;
    std::vector<float> cosines, sines;
    for (int at = 0; at < length * half; ++at) {
      const int position = at / half;
      const double angle = position * std::pow(10000, -(at % half) / double{half});
      cosines.push_back(std::cos(angle));
      sines.push_back(std::sin(angle));
    }

    // The queries and keys are the first two thirds of a fused projection. A view carries its tensor's strides, so
    // the kernel needs no copy and no change.
    const Tensor qkv = lesson::noise({2, length, 3 * heads, size}, bf16), qk = qkv.slice(2, 0, 2 * heads);
    const std::vector<double> before = qkv.to_vector<double>();
    rope(qk, Tensor::from(cosines, {length, half}), Tensor::from(sines, {length, half}), qk);

    auto want = [&](int at) {
      if (at / size % (3 * heads) >= 2 * heads) return before[at];
      const int angle = at / (3 * heads * size) % length * half + at % half;
      const double partner = at % size < half ? -before[at + half] : before[at - half];
      return before[at] * cosines[angle] + partner * sines[angle];
    };
    lesson::expect(qkv, want, 1e-2);
  });
}

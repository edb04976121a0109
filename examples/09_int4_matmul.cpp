// Lesson 9: a product with 4-bit weights. Bit operations and shape operations.
//
// When a model decodes a few tokens at a time, the time goes into reading weights, and a quarter of the bytes is worth
// some arithmetic. Each byte holds two weights, from -8 to 7, and each group of 64 in a row has a scale. They are
// widened in registers, on their way to `dot`.
#include "lesson.h"

using namespace inlay;

constexpr int tokens = 16, features = 64, group = 64;

// [n, k] bytes to [n, 2 k] numbers, the low half of each byte first. The new axis of extent 2 comes by broadcasting,
// and the reshape folds it into the row.
Tile unpack(Tile bytes) {
  Tile halves = (bytes.unsqueeze(2) >> 4 * arange(2)) & 15;  // A shift keeps the dtype of its left side.
  return halves.reshape({bytes.shape()[0], -1}).to(i8) - 8;
}

// y = x w^T, computed as its transpose: tensor cores want their left operand tall, and can take it from registers.
const Kernel int4_linear("int4_linear", [](View x, View packed, View scales, View y) {
  Tile i = program_id(0) * tokens, j = program_id(1) * features;
  Tile acc = zeros({features, tokens});
  for (Tile g : range(scales.extent(1))) {
    Tile w = unpack(packed.load({j, g * (group / 2)}, {features, group / 2})) * scales.load({j, g}, {features, 1});
    acc = dot(w, x.load({i, g * group}, {tokens, group}).t(), acc);  // An integer tile times `f16` is `f16`.
  }
  y.store({i, j}, acc.t());
});

int main() {
  return lesson::run([] {
    const int m = 20, n = 100, k = 192;
    std::vector<uint8_t> bytes(n * k / 2);
    std::vector<float> scales(n * k / group);
    std::mt19937 engine(1);
    for (uint8_t& byte : bytes) byte = engine() % 256;
    for (float& scale : scales) scale = (1 + engine() % 16) / 64.f;

    const Tensor x = lesson::noise({m, k}, f16), y = lesson::unwritten({m, n}, f16);
    int4_linear({.grid = {cdiv(m, tokens), cdiv(n, features)}}, x, Tensor::from(bytes, {n, k / 2}),
                Tensor::from(scales, {n, k / group}).to(f16), y);

    std::vector<double> weights(n * k);
    for (int at = 0; at < n * k; ++at) weights[at] = ((bytes[at / 2] >> at % 2 * 4 & 15) - 8) * scales[at / group];
    const std::vector<double> xs = x.to_vector<double>();
    lesson::expect(y, [&](int at) { return lesson::dot_rows(xs, at / n, weights, at % n, k); }, 1e-3);
  });
}

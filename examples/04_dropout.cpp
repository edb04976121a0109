// Lesson 4: dropout without a stored mask. Random numbers.
//
// A random number is a function of a seed and an offset, and has no state. So the backward pass needs only the seed to
// drop the same elements, and neither the tiling nor the device changes which they are.
#include <algorithm>

#include "lesson.h"

using namespace inlay;

const Kernel drop("dropout", [](View x, View y, Tile seed, Tile probability, int block) {
  Tile first = program_id(0) * block;

  // The load comes first, so that the numbers are made while it is on its way.
  Tile v = x.load({first}, {block}), scale = 1 / (1 - probability);

  // `uniform(seed, first + arange(block))` would do, but the generator makes four numbers at a time and that uses one.
  // `uniform4` gives all four for each offset, side by side, which leaves memory as the limit.
  Tile keep = uniform4(seed, first / 4 + arange(block / 4)) >= probability;

  y.store({first}, where(keep, v * scale, 0));
});

void dropout(const Tensor& x, const Tensor& y, int64_t seed, float probability, const Stream& stream = {}) {
  constexpr int block = 2048;
  // The compiler chooses how many warps share a program. Here fewer are better, and that changes no result.
  drop({.grid = {cdiv(x.elements(), block)}, .stream = stream, .warps = 2}, x, y, seed, probability, block);
}

int main() {
  return lesson::run([] {
    const int n = 50'000;
    const Tensor x = lesson::noise({n}, f32), y = lesson::unwritten({n}, f32);
    dropout(x, y, 42, 0.25f);

    // Which elements stay, by another tiling on another device.
    const Tensor mask = Tensor::full({n}, 1, f32, Device::cpu());
    drop({.grid = {cdiv(n, 100)}}, mask, mask, 42, 0.25f, 100);
    const std::vector<double> xs = x.to_vector<double>(), factors = mask.to_vector<double>();
    lesson::expect(y, [&](int i) { return factors[i] == 0 ? 0 : xs[i] / 0.75; }, 1e-6);

    const auto dropped = static_cast<double>(std::ranges::count(factors, 0));
    if (std::abs(dropped / n - 0.25) > 0.01) throw std::runtime_error("not a quarter was dropped");
  });
}

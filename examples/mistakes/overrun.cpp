// Lesson 1, made wrong. It seems to work. See docs/debugging.md, or run:  INLAY_CHECK=1 INLAY_DEVICE=cpu overrun
#include "lesson.h"

using namespace inlay;

constexpr int block = 1024;

const Kernel add("add", [](View x, View y, View sum) {
  Tile i = program_id(0) * block + arange(block), inside = i <= x.extent(0);
  Tile a = load(x.data() + i, inside), b = load(y.data() + i, inside);
  store(sum.data() + i, a + b, inside);
});

int main() {
  return lesson::run([] {
    const int n = 10'001;
    const Tensor x = lesson::noise({n}, f32), y = lesson::noise({n}, f32), sum = lesson::unwritten({n}, f32);
    add({.grid = {cdiv(n, block)}}, x, y, sum);

    const std::vector<double> xs = x.to_vector<double>(), ys = y.to_vector<double>();
    lesson::expect(sum, [&](int i) { return xs[i] + ys[i]; }, 1e-6);
  });
}

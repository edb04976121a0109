// Lesson 2: softmax. Reductions, broadcasting and constants.
//
// Done one operation at a time, softmax reads its input three times and writes two tensors that nobody wants. If a
// program keeps whole rows in its registers, each element is read once and written once.
#include "lesson.h"

using namespace inlay;

// A tile's shape is fixed when the kernel is compiled. Parameters of plain C++ types, like these two `int`s, are
// constants, and each value is a specialization. An extent need not be a power of two, so nothing is padded.
const Kernel softmax_rows("softmax", [](View x, View y, int rows, int width) {
  Tile first = program_id(0) * rows;
  Tile v = x.load({first, 0}, {rows, width}).to(f32);

  // A reduction keeps its axis: `v.max(1)` is [rows, 1], and broadcasts back over the columns as in NumPy.
  // `fast::exp` is the hardware's approximation, and `exp` is right to 4 ulp.
  Tile e = fast::exp(v - v.max(1));

  // One division for each row, and not for each element. `store` converts to the dtype of `y`.
  y.store({first, 0}, e * (1 / e.sum(1)));
});

void softmax(const Tensor& x, const Tensor& y, const Stream& stream = {}) {
  // A program should have a few thousand elements to work on, so narrow rows go together.
  const int width = static_cast<int>(x.shape()[1]), rows = width <= 1536 ? 4 : 1;
  softmax_rows({.grid = {cdiv(x.shape()[0], rows)}, .stream = stream}, x, y, rows, width);
}

int main() {
  return lesson::run([] {
    for (const int width : {7, 768, 5120}) {
      const Tensor x = lesson::noise({10, width}, bf16), y = lesson::unwritten({10, width}, f32);
      softmax(x, y);

      const std::vector<double> xs = x.to_vector<double>();
      std::vector<double> totals(10);
      for (int i = 0; i < 10 * width; ++i) totals[i / width] += std::exp(xs[i]);
      lesson::expect(y, [&](int i) { return std::exp(xs[i]) / totals[i / width]; }, 1e-5);
    }
  });
}

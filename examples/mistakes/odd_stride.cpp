// Lesson 3, made slow. See docs/debugging.md, or run:  inlay explain --target sm_90a -- odd_stride
#include "lesson.h"

using namespace inlay;

constexpr int rows = 128, columns = 128, depth = 64;

const Kernel linear("linear", [](View x, View w, View y) {
  Tile i = program_id(0) * rows, j = program_id(1) * columns;
  Tile acc = zeros({rows, columns});
  for (Tile k : range(0, x.extent(1), depth)) {
    Tile left = x.load({i, k}, {rows, depth});
    Tile right = w.load({j, k}, {columns, depth});
    acc = dot(left, right.t(), acc);
  }
  y.store({i, j}, acc);
});

int main() {
  return lesson::run([] {
    const int m = 150, n = 200, k = 128;

    // The weights were saved with their bias as one more column.
    const Tensor saved = lesson::noise({n, k + 1}, bf16), w = saved.slice(1, 0, k);
    const Tensor x = lesson::noise({m, k}, bf16), y = lesson::unwritten({m, n}, bf16);
    linear({.grid = {cdiv(m, rows), cdiv(n, columns)}}, x, w, y);

    const auto xs = x.to_vector<double>(), ws = w.to_vector<double>();
    lesson::expect(y, [&](int at) { return lesson::dot_rows(xs, at / n, ws, at % n, k); }, 1e-2);
  });
}

// Lesson 5, made wrong. It fails now and then. See docs/debugging.md, or run:
//   INLAY_CHECK=1 INLAY_DEVICE=cpu lost_update
#include "lesson.h"

using namespace inlay;

const Kernel bias_gradient("bias_gradient", [](View dy, View db, int width) {
  Tile total = zeros({width});
  for (Tile row : range(program_id(0), dy.extent(0), num_programs(0))) total += dy(row, all).load({0}, {width});
  db.store({0}, db.load({0}, {width}) + total);
});

int main() {
  return lesson::run([] {
    const int m = 21, n = 600;
    const Tensor dy = lesson::noise({m, n}, f16), db = Tensor::zeros({n}, f32);
    bias_gradient({.grid = {4}}, dy, db, n);

    std::vector<double> want(n);
    for (int at = 0; const double value : dy.to_vector<double>()) want[at++ % n] += value;
    lesson::expect(db, [&](int j) { return want[j]; }, 1e-4);
  });
}

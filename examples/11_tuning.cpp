// Lesson 11: letting the device choose the tiles. Tuning, and timing.
//
// The best tile depends on the shapes and on the hardware, so a `Tuner` tries some. It does so once for each key: run
// this twice with INLAY_LOG=1, and the second process finds the winner on disk.
#include "lesson.h"

using namespace inlay;

// It adds to `c`, so running it twice would be wrong. The tuner restores what its trials write.
const Kernel accumulate("accumulate", [](View a, View b, View c, int rows, int columns) {
  Tile i = program_id(0) * rows, j = program_id(1) * columns;
  Tile acc = c.load({i, j}, {rows, columns});
  for (Tile k : range(0, a.extent(1), 32))
    acc = dot(a.load({i, k}, {rows, 32}), b.load({j, k}, {columns, 32}).t(), acc);
  c.store({i, j}, acc);
});

// A candidate is any value. One that the device has no room for is skipped.
struct Tiling {
  int rows, columns, warps;
};
const Tuner<Tiling> tuner("accumulate", {{32, 32, 2}, {64, 64, 4}, {128, 64, 8}});

Tiling add_product(const Tensor& a, const Tensor& b, const Tensor& c) {
  const int64_t m = c.shape()[0], n = c.shape()[1], k = a.shape()[1];
  return tuner(c.device(), {m, n, k, a.dtype()}, [&](const Tiling& tiling) {
    accumulate({.grid = {cdiv(m, tiling.rows), cdiv(n, tiling.columns)}, .warps = tiling.warps}, a, b, c, tiling.rows,
               tiling.columns);
  });
}

int main() {
  return lesson::run([] {
    const int m = 100, n = 120, k = 64;
    const Tensor a = lesson::noise({m, k}, f16), b = lesson::noise({n, k}, f16), c = Tensor::full({m, n}, 1, f32);
    const Tiling best = add_product(a, b, c);

    const auto as = a.to_vector<double>(), bs = b.to_vector<double>();
    lesson::expect(c, [&](int at) { return 1 + lesson::dot_rows(as, at / n, bs, at % n, k); }, 1e-3);

    const Timing timing = measure([&] { add_product(a, b, c); });
    std::printf("tiles of %d x %d take %.1f us, give or take %.1f\n", best.rows, best.columns, 1e6 * timing.median,
                1e6 * timing.spread / 2);
  });
}

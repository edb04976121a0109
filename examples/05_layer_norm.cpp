// Lesson 5: LayerNorm and its gradient. Optional arguments, scalars in memory, and atomics.
#include <optional>

#include "lesson.h"

using namespace inlay;

// Whether an `optional` is present is known while tracing, so a plain `if` tests it. The statistics are kept for the
// backward pass: any tile of one element is a scalar, and may be stored anywhere.
const Kernel forward("layer_norm", [](View x, View weight, std::optional<View> bias, View y, View stats, int width) {
  Tile row = program_id(0);
  Tile v = x(row, all).load({0}, {width}).to(f32);  // `x(row, all)` is a view of one row.
  Tile mean = v.sum() / width, centered = v - mean;
  Tile scale = rsqrt((centered * centered).sum() / width + 1e-5);
  stats.store({row, 0}, mean);
  stats.store({row, 1}, scale);

  Tile out = centered * scale * weight.load({0}, {width});
  if (bias) out += bias->load({0}, {width});
  y.store({row, 0}, out);
});

// Every row adds to the weight's gradient. A few programs stride over the rows and sum in registers, so that each has
// only one atomic addition to make at the end.
const Kernel backward("layer_norm_backward", [](View x, View weight, View stats, View dy, View dx, View dw, int width) {
  Tile w = weight.load({0}, {width}), total = zeros({width});
  for (Tile row : range(program_id(0), x.extent(0), num_programs(0))) {
    Tile mean = stats.at({row, 0}), scale = stats.at({row, 1});
    Tile normal = (x(row, all).load({0}, {width}) - mean) * scale;
    Tile gradient = dy(row, all).load({0}, {width}).to(f32), weighted = gradient * w;
    dx.store({row, 0}, (weighted - (weighted.sum() + normal * (weighted * normal).sum()) / width) * scale);
    total += gradient * normal;
  }
  dw.atomic_add({0}, total);
});

int main() {
  return lesson::run([] {
    const int m = 21, n = 600;
    const Tensor x = lesson::noise({m, n}, f16), dy = lesson::noise({m, n}, f16), weight = lesson::noise({n}, f16);
    const Tensor y = lesson::unwritten({m, n}, f16), dx = lesson::unwritten({m, n}, f16);
    const Tensor stats = Tensor::empty({m, 2}, f32), dw = Tensor::zeros({n}, f32), bias = Tensor::full({n}, 3, f16);
    forward({.grid = {m}}, x, weight, bias, y, stats, n);
    backward({.grid = {4}}, x, weight, stats, dy, dx, dw, n);

    const auto xs = x.to_vector<double>(), dys = dy.to_vector<double>(), ws = weight.to_vector<double>();
    auto mean_of_rows = [&](auto element) {
      std::vector<double> means(m);
      for (int i = 0; i < m * n; ++i) means[i / n] += element(i) / n;
      return means;
    };
    const auto mean = mean_of_rows([&](int i) { return xs[i]; });
    const auto variance = mean_of_rows([&](int i) { return std::pow(xs[i] - mean[i / n], 2) + 1e-5; });
    auto normal = [&](int i) { return (xs[i] - mean[i / n]) / std::sqrt(variance[i / n]); };
    auto weighted = [&](int i) { return dys[i] * ws[i % n]; };
    const auto shift = mean_of_rows(weighted), slope = mean_of_rows([&](int i) { return weighted(i) * normal(i); });
    auto want_dx = [&](int i) {
      return (weighted(i) - shift[i / n] - normal(i) * slope[i / n]) / std::sqrt(variance[i / n]);
    };
    std::vector<double> want_dw(n);
    for (int i = 0; i < m * n; ++i) want_dw[i % n] += dys[i] * normal(i);

    lesson::expect(y, [&](int i) { return normal(i) * ws[i % n] + 3; }, 1e-3);
    lesson::expect(dx, want_dx, 1e-3);
    lesson::expect(dw, [&](int j) { return want_dw[j]; }, 1e-4);
  });
}

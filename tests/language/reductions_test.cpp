// Reductions over extents that do and do not fill the threads. The inputs are integers, so every order sums alike.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/array.h"
#include "support/device_test.h"

namespace inlay::test {
namespace {

using Reductions = DeviceTest;
INLAY_ON_EACH_DEVICE(Reductions);

using Line = std::vector<double>;
constexpr int kinds = 11;

/// In the order in which the kernel stores them.
double reference(int64_t kind, const Line& line, double threshold) {
  auto above = [&](double x) { return x > threshold; };
  const auto nan = std::ranges::find_if(line, [](double x) { return std::isnan(x); });
  const auto top = nan != line.end() ? nan : std::ranges::max_element(line);
  const auto bottom = nan != line.end() ? nan : std::ranges::min_element(line);
  const double results[] = {std::accumulate(line.begin(), line.end(), 0.0),
                            *top,
                            *bottom,
                            static_cast<double>(top - line.begin()),
                            static_cast<double>(bottom - line.begin()),
                            static_cast<double>(std::ranges::any_of(line, above)),
                            static_cast<double>(std::ranges::all_of(line, above))};
  constexpr int with_index[] = {1, 3, 2, 4};  // The last four repeat these.
  return results[kind < 7 ? kind : with_index[kind - 7]];
}

const Kernel reduce_all_kinds("reductions", [](View x, View out, Shape shape, std::optional<int> axis, int threshold) {
  const Tile t = x.load(Tiles(x.rank(), 0), shape), above = t > threshold;
  Tiles results = axis ? Tiles{t.sum(*axis),    t.max(*axis),     t.min(*axis),    t.argmax(*axis),
                               t.argmin(*axis), above.any(*axis), above.all(*axis)}
                       : Tiles{t.sum(), t.max(), t.min(), t.argmax(), t.argmin(), above.any(), above.all()};
  for (const auto& [values, indices] :
       {axis ? t.max_with_index(*axis) : t.max_with_index(), axis ? t.min_with_index(*axis) : t.min_with_index()})
    results.insert(results.end(), {values, indices});
  for (int kind = 0; kind < kinds; ++kind) out.select(0, kind).store(Tiles(out.rank() - 1, 0), results[kind]);
});

void check(const Array& x, DType dtype, std::optional<int> axis, int warps, Device device) {
  Shape shape = {kinds};
  for (int i = 0; axis && i < x.shape.rank(); ++i) shape.push_back(i == *axis ? 1 : x.shape[i]);
  const int threshold = dtype == boolean ? 0 : is_unsigned(dtype) ? 2 : -2;
  const Guarded out(shape, f64, device);
  reduce_all_kinds({.grid = {1}, .warps = at_most(warps, device)}, Filled(x, dtype, device).tensor(), out.tensor(),
                   x.shape, axis, threshold);
  const Array want(shape, [&](const Shape& index) {
    if (!axis) return reference(index[0], x.values, threshold);
    Line line;
    for (Shape at = index.without(0); at[*axis] < x.shape[*axis]; ++at[*axis]) line.push_back(x[at]);
    return reference(index[0], line, threshold);
  });
  EXPECT_TRUE(matches(out, want)) << to_string(dtype) << to_string(x.shape) << " along " << axis.value_or(-1);
}

/// A surplus slot that held 0 would win every maximum.
Array negative(const Shape& shape) { return Array::whole(shape, -100, -1, 1); }

TEST_P(Reductions, Rows) {
  check(negative({5, 7}), f32, 1, 4, device());
  check(negative({6, 96}), f16, 1, 2, device());
  check(negative({2, 1000}), bf16, 1, 8, device());
}

TEST_P(Reductions, Columns) {
  check(negative({96, 7}), i32, 0, 4, device());
  check(negative({7, 64}), f64, 0, 1, device());
}

TEST_P(Reductions, InnerAndUnitAxes) {
  check(negative({3, 10, 12}), i8, 1, 4, device());
  check(negative({2, 3, 1, 5}), i64, 2, 2, device());
}

TEST_P(Reductions, WholeTiles) {
  check(negative({3, 5, 24}), i16, {}, 4, device());
  check(Array::whole({9, 40}, 1, 255, 2), u8, {}, 16, device());
  check(Array::whole({50}, 0, 1, 3), boolean, {}, 2, device());
}

TEST_P(Reductions, EachElementCountsOnceAmongManyWarps) {
  check(negative({2048}), f32, 0, 32, device());
  check({{3}, {7, 0x1p31 + 5, 1}}, u32, 0, 32, device());
}

TEST_P(Reductions, SurplusSlotsEnterNoProductAndLeaveNone) {
  const Kernel kernel("negative_products", [](View a, View b, View out, int m, int depth) {
    // The fill shows if anything beyond the tiles is read.
    const Tile product = dot(a.load({0, 0}, {m, depth}, NAN), -b.load({0, 0}, {depth, 7}, NAN));
    out.store({0, 0}, concat({product.max(0), product.sum(0), product.cumsum(0).slice(0, m - 1, m)}, 0));
  });
  for (const auto& [dtype, m, depth] : {std::tuple(f32, 96, 7), {bf16, 96, 96}, {f16, 7, 1000}}) {
    const Array a = Array::whole({m, depth}, -9, -1, 1), b = Array::whole({depth, 7}, -9, -1, 2);
    const Guarded out({3, 7}, f32, device());
    kernel({.grid = {1}}, Filled(a, dtype, device()).tensor(), Filled(b, dtype, device()).tensor(), out.tensor(), m,
           depth);
    const Array want({3, 7}, [&](const Shape& i) {
      Line column(m);
      for (int at = 0; at < m * depth; ++at) column[at / depth] -= a.values[at] * b[{at % depth, i[1]}];
      return reference(i[0] == 0, column, 0);
    });
    EXPECT_TRUE(matches(out, want)) << depth;
  }
}

TEST_P(Reductions, TheFirstNanWinsAndThenTheFirstExtreme) {
  check({{5, 3}, {1, NAN, 3, 2, 5, 5, -inf, -inf, -inf, inf, NAN, NAN, 4, 1, 1}}, f32, 1, 4, device());
  check({{2, 3}, {-0.0, 0, -0.0, 0, -0.0, 0}}, f16, 1, 1, device());
  check({{2, 3}, {inf, 1, -inf, 2, NAN, NAN}}, bf16, {}, 2, device());
}

TEST_P(Reductions, ExtremesOfF8KeepItsInfinities) {
  const Kernel kernel("extremes", [](View bits, View y) {
    const Tile x = bits.load({0, 0}, {2, 3}).bitcast(f8e5m2);
    y.store({0, 0}, concat({x.min(1), x.max(1)}, 1));
  });
  Guarded y({2, 2}, f32, device());
  kernel({.grid = {1}}, Filled({{2, 3}, {0x3C, 0x7C, 0xFC, 0x3C, 0x7F, 0x40}}, u8, device()).tensor(), y.tensor());
  EXPECT_TRUE(matches(y, {{2, 2}, {-inf, inf, NAN, NAN}}));
}

TEST_P(Reductions, CustomCombiners) {
  const Kernel kernel("custom_reductions", [](View x, View out) {
    const Tile t = x.load({0, 0}, {3, 50});
    const Tiles both = reduce({t.to(f16), t.to(i64)}, -1,
                              [](Tiles a, Tiles b) { return Tiles{fmax(a[0], b[0]), a[1] * b[1] % 1009}; });
    out.store({0, 0}, both[0]);
    out.store({0, 1}, both[1]);
    out.store({0, 2}, reduce(t, 1, [](Tile a, Tile b) { return a ^ b; }));
  });
  const Array x = Array::whole({3, 50}, 1, 1000, 4);
  const Guarded out({3, 3}, i32, device());
  kernel({.grid = {1}}, Filled(x, i32, device()).tensor(), out.tensor());
  EXPECT_TRUE(matches(out, {{3, 3}, [&](const Shape& i) {
                              int64_t results[] = {0, 1, 0};
                              for (int j = 0; j < 50; ++j) {
                                const auto value = static_cast<int64_t>(x[{i[0], j}]);
                                results[0] = std::max(results[0], value);
                                results[1] = results[1] * value % 1009;
                                results[2] ^= value;
                              }
                              return results[i[1]];
                            }}));
}

TEST_P(Reductions, ResultsBroadcastBackAlongBothAxes) {
  const Kernel kernel("centered", [](View x, View out) {
    const Tile t = x.load({0, 0}, {20, 48});
    out.store({0, 0}, t - t.max(1) + t.sum(0) * t.min());
  });
  const Array x = negative({20, 48});
  const Guarded out(x.shape, f32, device());
  kernel({.grid = {1}}, Filled(x, f32, device()).tensor(), out.tensor());
  EXPECT_TRUE(matches(out, {x.shape, [&](const Shape& i) {
                              double top = -inf, total = 0;
                              for (int j = 0; j < 48; ++j) top = std::max(top, x[{i[0], j}]);
                              for (int j = 0; j < 20; ++j) total += x[{j, i[1]}];
                              return x[i] - top + total * std::ranges::min(x.values);
                            }}));
}

}  // namespace
}  // namespace inlay::test

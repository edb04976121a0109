// Scans, sorting, histograms and gathers within a tile, over extents that do and do not fill the threads.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/array.h"
#include "support/device_test.h"

namespace inlay::test {
namespace {

using Line = std::vector<double>;

/// An operation along an axis, beside what it does to each line.
struct Along {
  const char* name;
  std::function<Tile(const Tile&, int axis)> traced;
  std::function<Line(Line)> reference;
};

void expect_lines(const std::vector<Along>& operations, const Array& x, DType dtype, int axis, int warps,
                  Device device) {
  const Kernel kernel("along", [&](View in, std::vector<View> outs) {
    const Tiles origin(in.rank(), 0);
    const Tile tile = in.load(origin, x.shape);
    for (size_t i = 0; i < outs.size(); ++i) outs[i].store(origin, operations[i].traced(tile, axis));
  });
  std::vector<Tensor> outs;
  for (const Along& operation : operations) {
    Shape shape = x.shape;
    shape[axis] = std::ssize(operation.reference(Line(shape[axis])));
    outs.push_back(Tensor::full(shape, -12345, f64, device));
  }
  kernel({.grid = {1}, .warps = at_most(warps, device)}, Filled(x, dtype, device).tensor(), outs);
  for (size_t i = 0; i < outs.size(); ++i) {
    Array want = Array::full(outs[i].shape(), 0);
    for (Shape at : indices_of(want.shape)) {
      if (at[axis] > 0) continue;
      Line line;
      for (; at[axis] < x.shape[axis]; ++at[axis]) line.push_back(x[at]);
      line = operations[i].reference(line);
      for (at[axis] = 0; at[axis] < want.shape[axis]; ++at[axis]) want[at] = line[at[axis]];
    }
    EXPECT_TRUE(matches(Array(outs[i]), want))
        << operations[i].name << " of " << to_string(dtype) << to_string(x.shape) << " along " << axis;
  }
}

using Scans = DeviceTest;
INLAY_ON_EACH_DEVICE(Scans);

// The recurrence h = a h + b, in integers that wrap. Its steps compose, and do not commute.
const std::vector<Along> scans = {
    {"cumsum", [](const Tile& x, int axis) { return x.cumsum(axis); },
     [](Line line) {
       std::partial_sum(line.begin(), line.end(), line.begin());
       return line;
     }},
    {"recurrence",
     [](const Tile& x, int axis) {
       const Tile b = x.to(i32).to(u32);
       return scan({2 * b + 1, b}, axis, [](Tiles f, Tiles g) { return Tiles{f[0] * g[0], f[1] * g[0] + g[1]}; })[1];
     },
     [](Line line) {
       uint32_t h = 0;
       for (double& x : line) x = h = (2 * static_cast<int>(x) + 1) * h + static_cast<int>(x);
       return line;
     }}};

TEST_P(Scans, Rows) {
  expect_lines(scans, Array::whole({5, 7}, -100, 100, 1), f32, 1, 4, device());
  expect_lines(scans, Array::whole({6, 96}, -100, 100, 2), i8, 1, 2, device());
  expect_lines(scans, Array::whole({2, 1000}, -100, 100, 3), bf16, 1, 8, device());
  expect_lines(scans, Array::whole({1536}, -100, 100, 4), f64, 0, 3, device());
}

TEST_P(Scans, OtherAxes) {
  expect_lines(scans, Array::whole({96, 7}, -100, 100, 1), i32, 0, 4, device());
  expect_lines(scans, Array::whole({3, 10, 20}, 0, 1, 2), boolean, 1, 32, device());
  expect_lines(scans, Array::whole({3, 1, 5}, -9, 9, 3), i64, 1, 1, device());
}

using Sorting = DeviceTest;
INLAY_ON_EACH_DEVICE(Sorting);

/// The first `count` values or positions of a stable sort in which NaN is the greatest.
Line sorted(const Line& line, bool descending, bool positions, size_t count = SIZE_MAX) {
  auto less = [](double a, double b) { return !std::isnan(a) && !(a >= b); };
  Line result(line.size());
  std::iota(result.begin(), result.end(), 0);
  std::ranges::sort(result, [&](size_t i, size_t j) {
    return less(line[i], line[j]) ? !descending : less(line[j], line[i]) ? descending : i < j;
  });
  result.resize(std::min(count, line.size()));
  for (double& i : result) i = positions ? i : line[static_cast<size_t>(i)];
  return result;
}

const Along sort_up = {"sort", [](const Tile& x, int axis) { return x.sort(axis); },
                       [](const Line& line) { return sorted(line, false, false); }};
const Along argsort_down = {"argsort", [](const Tile& x, int axis) { return x.argsort(axis, SortOrder::descending); },
                            [](const Line& line) { return sorted(line, true, true); }};
Along top(int k) {
  return {"topk", [=](const Tile& x, int axis) { return x.topk(axis, k); },
          [=](const Line& line) { return sorted(line, true, false, k); }};
}
Along argtop(int k) {
  return {"argtopk", [=](const Tile& x, int axis) { return x.argtopk(axis, k); },
          [=](const Line& line) { return sorted(line, true, true, k); }};
}

TEST_P(Sorting, AnyExtentAndAxis) {
  expect_lines({sort_up, argtop(3)}, Array::whole({3, 50}, -20, 20, 1), f16, 1, 2, device());
  expect_lines({sort_up, top(8)}, Array::noise({512}, f32, 2), f32, 0, 4, device());
  expect_lines({argsort_down, top(1)}, Array::whole({2, 12, 5}, -3, 3, 3), i8, 1, 3, device());
  expect_lines({sort_up, argtop(1)}, Array::whole({3, 1}, 0, 1, 4), boolean, 1, 1, device());
}

TEST_P(Sorting, TheEndsOfEachDtypeComeBeforeThePadding) {
  const Array reals({7}, {NAN, inf, -1, -NAN, -inf, 0x1p-130, 0});
  for (DType dtype : {bf16, f64}) expect_lines({sort_up, argsort_down}, reals, dtype, 0, 1, device());
  expect_lines({sort_up}, {{3}, {NAN, 448, -448}}, f8e4m3, 0, 1, device());
  expect_lines({sort_up, argsort_down}, {{5}, {0x1p32 - 1, 0, 0x1p31, 0, 7}}, u32, 0, 1, device());
  expect_lines({sort_up}, {{3}, {0x1p63, 0, 0x1p62}}, u64, 0, 1, device());
}

TEST_P(Sorting, ValuesAndIndicesTogether) {
  const std::vector<Along> both = {
      {"topk values", [](const Tile& x, int axis) { return x.topk_with_indices(axis, 5).values; }, top(5).reference},
      {"topk indices", [](const Tile& x, int axis) { return x.topk_with_indices(axis, 5).indices; },
       argtop(5).reference},
      {"sort values", [](const Tile& x, int axis) { return x.sort_with_indices(axis).values; }, sort_up.reference},
      {"sort indices", [](const Tile& x, int axis) { return x.sort_with_indices(axis).indices; },
       [](const Line& line) { return sorted(line, false, true); }}};
  const Array reals({7}, {NAN, inf, -1, -NAN, -inf, -1, 0});
  for (DType dtype : {f16, f32, f64}) expect_lines(both, reals, dtype, 0, 1, device());
  expect_lines(both, {{6}, {32767, -32768, 0, 32767, -32768, -1}}, i16, 0, 1, device());
  expect_lines(both, Array::whole({40, 3}, 0, 255, 1), u8, 0, 2, device());
}

using Tables = DeviceTest;
INLAY_ON_EACH_DEVICE(Tables);

TEST_P(Tables, HistogramsCountEachElementOnce) {
  const Kernel kernel("histogram", [](View x, View counts, Shape shape, int bins) {
    const Tile tile = x.load({0, 0}, shape);
    counts.store({0}, histogram(tile, bins, tile != 2));
  });
  // Fewer elements than threads; surplus slots; more bins than shared memory holds at once.
  for (const auto& [shape, bins] : {std::pair<Shape, int>{{1, 5}, 4}, {{7, 100}, 33}, {{4, 64}, 13000}}) {
    const Array x = Array::whole(shape, -2, bins + 1, 1);
    const Guarded counts({bins}, i32, device());
    kernel({.grid = {1}, .warps = at_most(8, device())}, Filled(x, i16, device()).tensor(), counts.tensor(), shape,
           bins);
    auto count = [&](const Shape& bin) { return bin[0] == 2 ? 0 : std::ranges::count(x.values, bin[0]); };
    EXPECT_TRUE(matches(counts, {{bins}, count})) << bins;
  }
}

TEST_P(Tables, GathersBroadcastOffTheirAxisAndGiveZeroOutside) {
  const Kernel kernel("lookup", [](View x, View indices, View out, Shape from, Shape by, int axis) {
    out.store({0, 0}, x.load({0, 0}, from).gather(axis, indices.load({0, 0}, by)));
  });
  struct Case {
    Shape from, by, to;
    int axis;
    DType dtype;
  };
  for (const auto& [from, by, to, axis, dtype] : {Case{{7, 96}, {7, 5}, {7, 5}, 1, f16},
                                                  {{1, 16}, {9, 40}, {9, 40}, 1, u8},
                                                  {{130, 64}, {3, 1}, {3, 64}, 0, f64}}) {
    const Array x = Array::whole(from, 1, 200, 1), indices = Array::whole(by, -1, static_cast<int>(from[axis]), 2);
    const Guarded out(to, dtype, device());
    kernel({.grid = {1}}, Filled(x, dtype, device()).tensor(), Filled(indices, i32, device()).tensor(), out.tensor(),
           from, by, axis);
    const Array want(to, [&](const Shape& i) {
      Shape at = {i[0] % from[0], i[1] % from[1]};
      at[axis] = static_cast<int64_t>(indices[{i[0] % by[0], i[1] % by[1]}]);
      return x.at(at, 0);
    });
    EXPECT_TRUE(matches(out, want)) << to_string(from);
  }
}

}  // namespace
}  // namespace inlay::test

// Loads and stores: bounds on every side, strides, alignment, and the order of accesses.
#include <array>
#include <cmath>

#include "support/array.h"
#include "support/device_test.h"

namespace inlay::test {
namespace {

using Views = DeviceTest;
INLAY_ON_EACH_DEVICE(Views);

const Kernel move_box("move_box",
                      [](View x, View y, Tile from_row, Tile from_column, Tile to_row, Tile to_column, Shape box) {
                        y.store({to_row, to_column}, x.load({from_row, from_column}, box, 1));
                      });

/// Moves a box between two tensors of this placement, at offsets inside, across and beyond each edge.
void check_boxes(const Shape& shape, const Shape& box, DType dtype, const Placement& placement, int warps,
                 Device device) {
  const Array x = Array::whole(shape, 2, 16, 1), before = Array::full(shape, 0);
  const Filled source(x, dtype, device, placement);
  const int64_t far = int64_t{1} << 32;
  const Shape offsets[] = {
      {0, 0, 0, 0},   {-3, 5, 0, 0},   {0, 0, 5, -3},   {1, -8, 2, 16}, {shape[0] - 1, shape[1] - 3, -1, -1},
      {far, 0, 0, 0}, {0, -far, 0, 0}, {0, 0, -far, 0}, {0, 0, 0, far}};
  for (const Shape& at : offsets) {
    const Filled y(before, dtype, device, placement);
    move_box({.grid = {1}, .warps = at_most(warps, device)}, source.tensor(), y.tensor(), at[0], at[1], at[2], at[3],
             box);
    const Array want(shape, [&](const Shape& i) {
      const int64_t row = i[0] - at[2], column = i[1] - at[3];
      return row >= 0 && row < box[0] && column >= 0 && column < box[1] ? x.at({row + at[0], column + at[1]}, 1) : 0;
    });
    EXPECT_TRUE(matches(y, want)) << to_string(dtype) << " with strides " << to_string(placement.strides) << " at "
                                  << to_string(at);
  }
}

TEST_P(Views, AlignedBoxes) {
  check_boxes({20, 96}, {16, 64}, f16, {}, 4, device());
  check_boxes({9, 96}, {7, 96}, f32, {{128, 1}}, 8, device());
  check_boxes({3, 1008}, {1, 1000}, u8, {}, 1, device());
}

TEST_P(Views, UnalignedBoxes) {
  check_boxes({9, 37}, {8, 32}, bf16, {{40, 1}}, 2, device());
  check_boxes({9, 40}, {8, 32}, i16, {{41, 1}}, 16, device());
  check_boxes({9, 40}, {5, 24}, f32, {.misalignment = 1}, 32, device());
}

TEST_P(Views, StridedBoxes) {
  check_boxes({24, 20}, {16, 16}, f32, {{1, 24}}, 4, device());
  check_boxes({9, 20}, {7, 7}, f64, {{3, 29}}, 4, device());
  check_boxes({9, 20}, {4, 16}, i32, {{-20, -1}}, 2, device());
}

// Three nested slices, whose origins add up past either end of `int64_t`, against the same in 128 bits.
TEST_P(Views, SlicesDoNotWrap) {
  const Kernel kernel("nested_slices", [](View x, View cases, View y) {
    const View own = cases.select(0, program_id(0));
    for (int level = 0; level < 3; ++level) x = x.slice(0, own.at({2 * level}), own.at({2 * level + 1}));
    y.select(0, program_id(0)).store({0}, x.load({own.at({6})}, {1}, -1));
  });
  constexpr int64_t size = 8, far = int64_t{1} << 62;
  const std::array<int64_t, 7> begins = {INT64_MIN, -far - 2, -far, 0, 2, far, INT64_MAX};
  std::vector<int64_t> cases;
  std::vector<float> want;
  for (size_t number = 0; number < 7 * 7 * 7 * 7; ++number) {
    __int128 index = begins[number % 7];
    const std::array<int64_t, 3> firsts = {begins[number / 7 % 7], begins[number / 49 % 7], begins[number / 343]};
    for (int64_t first : firsts) cases.insert(cases.end(), {first, INT64_MAX});
    cases.push_back(begins[number % 7]);
    bool is_inside = index >= 0;
    for (int level = 2; level >= 0; --level) {
      index += firsts[level];
      is_inside &= index >= 0 && index < INT64_MAX - INT32_MAX;
    }
    const bool is_reached = is_inside && index < size && cases.back() != INT64_MAX;
    want.push_back(is_reached ? static_cast<float>(index) : -1);
  }
  const int64_t count = std::ssize(want);
  const Tensor y = Tensor::zeros({count, 1}, f32, device());
  kernel({.grid = {count}}, Tensor::from(std::vector<float>{0, 1, 2, 3, 4, 5, 6, 7}, {size}, device()),
         Tensor::from(cases, {count, 7}, device()), y);
  EXPECT_EQ(y.to_vector<float>(), want);
}

TEST_P(Views, AlignedOffsetsKeepTheBounds) {
  const Kernel kernel("aligned_offsets", [](View x, View y, Tile begin, Tile end) {
    const Tile i = (program_id(0) - 1) * 64;
    y.slice(0, begin, end).store({i}, x.slice(0, 8, end).load({i}, {64}, 1));
  });
  const Array x = Array::counting({160});
  for (const auto& [begin, end] : {std::pair(0, 160), {0, 3}, {8, 77}, {-8, 100}, {3, 999}, {40, 40}}) {
    const Filled y(Array::full({160}, 0), f16, device());
    kernel({.grid = {4}}, Filled(x, f16, device()).tensor(), y.tensor(), begin, end);
    const Array want({160}, [&, begin = begin, end = end](const Shape& i) {
      const int64_t from = i[0] - begin + 8;
      return i[0] < begin || i[0] >= end ? 0 : from < end ? x.at({from}, 1) : 1;
    });
    EXPECT_TRUE(matches(y, want)) << begin << " to " << end;
  }
}

TEST_P(Views, SelectsAndSlicesNeverReachOutsideTheirParent) {
  const Kernel kernel("windows", [](AnyView x, View out, View facts, Tile index, Tile begin, Tile end) {
    const View window = x(all, index, all).slice(1, 2, 9).slice(-1, begin, end);
    out.store({0, 0}, window.load({0, -2}, {3, 16}, -1));
    const Tile results[] = {window.extent(1), window.stride(0), window.at({1, 0}, -1), x(2, 1, 4).load({}, {})};
    for (size_t i = 0; i < std::size(results); ++i) facts.store({i}, results[i]);
  });
  const Array x = Array::counting({3, 4, 12});
  const Filled source(x, f32, device());
  for (const Shape& c :
       {Shape{1, 0, 7}, {3, 2, 5}, {0, -3, 99}, {2, 5, 5}, {2, 6, 1}, {4, 0, 7}, {-1, 0, 7}, {1, 8, 12}}) {
    const Guarded out({3, 16}, f32, device()), facts({4}, i64, device());
    kernel({.grid = {1}}, source.tensor(), out.tensor(), facts.tensor(), c[0], c[1], c[2]);
    auto element = [&](int64_t row, int64_t column) {
      const int64_t in_parent = c[1] + column;
      return column >= 0 && in_parent < c[2] && in_parent >= 0 && in_parent < 7 ? x.at({row, c[0], 2 + in_parent}, -1)
                                                                                : -1;
    };
    double extent = 0;
    for (int column = 0; column < 16; ++column) extent = element(0, column) > 0 ? column + 1 : extent;
    EXPECT_TRUE(matches(out, {{3, 16}, [&](const Shape& i) { return element(i[0], i[1] - 2); }})) << to_string(c);
    EXPECT_TRUE(matches(facts, {{4}, {extent, 48, element(1, 0), x[{2, 1, 4}]}})) << to_string(c);
  }
}

TEST_P(Views, ALongChainOfSlices) {
  constexpr int steps = 40;
  const auto begin_of = [](int step) { return step % 3 == 2 ? -3 : 2; };
  const Kernel kernel("chain", [&](View x, View out, Tile one) {
    View rest = x.slice(0, one, 3)(one, all, all);
    for (int step = 0; step < steps; ++step) {
      rest = rest.slice(1, begin_of(step) * one, 90 - step * 2);
      out.store({step, 0}, rest.load({1, -4}, {1, 100}, -1));
    }
  });
  const Array x = Array::counting({3, 2, 96});
  const Guarded out({steps, 100}, f32, device());
  kernel({.grid = {1}}, Filled(x, f32, device()).tensor(), out.tensor(), 1);
  Array want = Array::full({steps, 100}, -1);
  for (int step = 0, origin = 0, lower = 0, upper = 96; step < steps; ++step) {
    upper = std::min(upper, origin + 90 - step * 2);
    origin += begin_of(step);
    lower = std::max(lower, origin);
    for (int at = lower; at < upper; ++at) want[{step, at - origin + 4}] = x[{2, 1, at}];
  }
  EXPECT_TRUE(matches(out, want));
}

TEST_P(Views, BroadcastEmptyAndHighRankTensors) {
  const Kernel kernel("high_rank", [](View x, View empty, View one, View out) {
    const Tile box = x(1, all, all, 0, all, all).load({0, 0, 0, 0}, {2, 3, 2, 5});
    out.store({0, 0, 0, 0}, box + empty.load({0}, {5}, 100) + one.at({}));
    empty.store({0}, arange(5));
    one.store({}, 9);
  });
  const Array x = Array::counting({2, 2, 1, 2, 2, 5});
  const Filled source(x, f32, device()), one(Array::full({}, 1000), f32, device());
  const Guarded empty({0}, f32, device()), out({2, 3, 2, 5}, f32, device());
  kernel({.grid = {1}}, source.tensor().broadcast({2, 2, 3, 2, 2, 5}), empty.tensor(), one.tensor(), out.tensor());
  EXPECT_TRUE(matches(out, {{2, 3, 2, 5}, [&](const Shape& i) { return x[{1, i[0], 0, 0, i[2], i[3]}] + 1100; }}));
  EXPECT_TRUE(matches(one, Array::full({}, 9)));
}

TEST_P(Views, OffsetsHave64Bits) {
  // A view whose row 70000 alone is real memory: any other address would be far from it.
  const Kernel kernel("far_row", [](View x, View out) {
    const Tile row = program_id(0) + 70000;
    const View wide = View::from(x.data() - int64_t{70000} * 40000, {70001, 40000}, {40000, 1});
    out.store({0, 0}, wide.load({row, 0}, {2, 64}, 255));
    out.store({2, 0}, wide.gather({row.to(i32), arange(64)}));
  });
  const Guarded out({3, 64}, u8, device());
  kernel({.grid = {1}}, Filled(Array::counting({64}), u8, device()).tensor(), out.tensor());
  EXPECT_TRUE(matches(out, {{3, 64}, [](const Shape& i) { return i[0] == 1 ? 255 : i[1] + 1; }}));
}

TEST_P(Views, AccessesKeepProgramOrder) {
  const Kernel kernel("program_order", [](View x, View out) {
    const Tile before = x.load({0, 0}, {24, 24});
    x.store({0, 0}, before.t() + 1);
    out.store({0, 0}, x.load({1, 0}, {24, 24}).t() + x.at({23, 2}));
    x.store({0, 0}, before);
    x.store({3, 3}, full({5, 5}, -1));
  });
  const Array x = Array::counting({24, 24});
  const Filled memory(x, f32, device());
  const Guarded out(x.shape, f32, device());
  kernel({.grid = {1}}, memory.tensor(), out.tensor());
  EXPECT_TRUE(matches(out, {x.shape, [&](const Shape& i) { return x.at({i[0], i[1] + 1}, -1) + 1 + x[{2, 23}] + 1; }}));
  EXPECT_TRUE(matches(
      memory, {x.shape, [&](const Shape& i) { return i[0] >= 3 && i[0] < 8 && i[1] >= 3 && i[1] < 8 ? -1 : x[i]; }}));
}

TEST_P(Views, TwoParametersMayBeOneTensor) {
  const Kernel kernel("in_place", [](View x, View y) { y.store({0}, x.load({0}, {1000}).flip(0)); });
  const Filled memory(Array::counting({1000}), f32, device());
  kernel({.grid = {1}}, memory.tensor(), memory.tensor());
  EXPECT_TRUE(matches(memory, {{1000}, [](const Shape& i) { return 1000 - i[0]; }}));
}

TEST_P(Views, GatherAndScatter) {
  const Kernel kernel("indexed", [](View table, View ids, View gathered, View scattered) {
    const Tile rows = ids.load({0}, {7}).unsqueeze(1), columns = arange(26) - 1;
    const Tile found = table.gather({rows, columns}, -columns, columns != 4);
    gathered.store({0, 0}, found);
    scattered.scatter({rows, columns}, found, columns % 3 != 0);
  });
  const Array table = Array::counting({6, 24}), ids({7}, {4, 0, -1, 6, 4, 2, 1 << 30});
  const Guarded gathered({7, 26}, f32, device());
  const Filled scattered(Array::full(table.shape, 0), bf16, device());
  kernel({.grid = {1}}, Filled(table, f16, device()).tensor(), Filled(ids, i32, device()).tensor(), gathered.tensor(),
         scattered.tensor());
  auto found = [&](int64_t row, int64_t column) { return column == 4 ? -4 : table.at({row, column}, -column); };
  EXPECT_TRUE(matches(gathered, {{7, 26}, [&](const Shape& i) { return found(ids[{i[0]}], i[1] - 1); }}));
  EXPECT_TRUE(matches(scattered, {table.shape, [&](const Shape& i) {
                                    return i[0] % 2 == 0 && i[1] % 3 != 0 ? found(i[0], i[1]) : 0;
                                  }}));
}

TEST_P(Views, MasksAreNeverWidened) {
  const Kernel kernel("masked", [](View x, View out, Tile count) {
    x.scatter({arange(8)}, full({8}, -1), arange(8) < count);
    // Nothing is mapped at address 16.
    const View nowhere = View::from(pointer(f16, 16), {8}, {1});
    out.store({0}, nowhere.gather({arange(8)}, 7, arange(8) < count - 3));
  });
  const Filled x(Array::counting({8}), f16, device());
  const Guarded out({8}, f16, device());
  kernel({.grid = {1}}, x.tensor(), out.tensor(), 3);
  EXPECT_TRUE(matches(x, {{8}, {-1, -1, -1, 4, 5, 6, 7, 8}}));
  EXPECT_TRUE(matches(out, Array::full({8}, 7)));
}

TEST_P(Views, ATableOfTensors) {
  const Kernel kernel("table", [](AnyView table) {
    const View row = table(program_id(0), all);
    const Tile data = assume_multiple(pointer(f32, row.at({0})), 16);
    const View x = View::from(data, {row.at({1})}, {1});
    x.store({0}, x.load({0}, {128}) * 2 + ((x.slice(0, 3, 9).data() + 2) - data));
  });
  const Filled a(Array::counting({100}), f32, device()), b(Array::counting({5}), f32, device());
  auto address = [](const Filled& x) { return reinterpret_cast<int64_t>(x.tensor().data()); };
  kernel({.grid = {3}}, Tensor::from(std::vector<int64_t>{address(a), 100, address(b), 5, 0, -4}, {3, 2}, device()));
  EXPECT_TRUE(matches(a, Array::counting({100}).map([](double x) { return 2 * x + 5; })));
  EXPECT_TRUE(matches(b, {{5}, {7, 9, 11, 13, 15}}));
}

}  // namespace
}  // namespace inlay::test

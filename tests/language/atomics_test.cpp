// Atomic accesses: every kind on every width, and each applied once however many threads hold the element.
#include <algorithm>
#include <cmath>

#include "support/array.h"
#include "support/device_test.h"

namespace inlay::test {
namespace {

using Atomics = DeviceTest;
INLAY_ON_EACH_DEVICE(Atomics);

/// Each kind updates its own row, in a box that starts one element before it.
void check_kinds(DType dtype, Device device) {
  const Kernel kernel("atomic_kinds", [](View x, View operands, View olds) {
    const Tile v = operands.load({0}, {8}), expected = x.load({5, -1}, {1, 8}) + (arange(8) & 1).to(x.dtype());
    Tiles old = {x.atomic_load({0, -1}, {8}, MemoryOrder::acquire),
                 x.atomic_add({1, -1}, v),
                 x.atomic_max({2, -1}, v),
                 x.atomic_min({3, -1}, v, MemoryOrder::release),
                 x.atomic_exchange({4, -1}, v, MemoryOrder::acq_rel),
                 x.atomic_compare_swap({5, -1}, expected, v)};
    if (is_integer(x.dtype()))
      old.insert(old.end(), {x.atomic_and({6, -1}, v), x.atomic_or({7, -1}, v), x.atomic_xor({8, -1}, v)});
    for (size_t row = 0; row < old.size(); ++row) olds.store({row, 0}, old[row]);
  });
  const int rows = is_integer(dtype) ? 9 : 6, low = is_unsigned(dtype) ? 0 : -50;
  Array x = Array::whole({rows, 7}, low, 50, 1), v = Array::whole({8}, low, 50, 2);
  if (is_float(dtype)) x[{2, 1}] = x[{3, 1}] = v[{4}] = NAN;
  if (dtype == u8 || dtype == u32) x[{2, 1}] = x[{3, 1}] = std::ldexp(3, 8 * size_of(dtype) - 2);
  const Filled memory(x, dtype, device);
  const Guarded olds({rows, 8}, dtype, device);
  kernel({.grid = {1}}, memory.tensor(), Filled(v, dtype, device).tensor(), olds.tensor());

  const Array want(x.shape, [&](const Shape& i) -> double {
    const double a = x[i], b = v[{i[1] + 1}];
    switch (i[0]) {
      case 0: return a;
      case 1: return a + b;
      case 2: return std::isnan(a + b) ? NAN : std::max(a, b);
      case 3: return std::isnan(a + b) ? NAN : std::min(a, b);
      case 4: return b;
      case 5: return i[1] % 2 == 1 ? b : a;
      case 6: return int(a) & int(b);
      case 7: return int(a) | int(b);
      default: return int(a) ^ int(b);
    }
  });
  EXPECT_TRUE(matches(memory, want)) << to_string(dtype);
  EXPECT_TRUE(matches(olds, {{rows, 8}, [&](const Shape& i) { return x.at({i[0], i[1] - 1}, 0); }}))
      << to_string(dtype);
}

TEST_P(Atomics, Integers) {
  for (DType dtype : {u8, i16, i32, u32, i64}) check_kinds(dtype, device());
}

TEST_P(Atomics, Floats) {
  for (DType dtype : {f16, bf16, f32, f64}) check_kinds(dtype, device());
}

TEST_P(Atomics, ScalarsAndSmallTilesAreAddedOnce) {
  const Kernel kernel("tickets", [](View counters, View tickets) {
    const Tile ticket = counters.atomic_add({0}, 1);
    tickets.store({ticket, 0}, ticket + arange(300));
    counters.atomic_add({1}, arange(3) + 1);
  });
  constexpr int programs = 20;
  const Filled counters(Array::full({4}, 0), i32, device());
  const Guarded tickets({programs, 300}, i32, device());
  kernel({.grid = {programs}, .warps = at_most(8, device())}, counters.tensor(), tickets.tensor());
  EXPECT_TRUE(matches(counters, {{4}, {programs, programs, 2 * programs, 3 * programs}}));
  EXPECT_TRUE(matches(tickets, {{programs, 300}, [](const Shape& i) { return i[0] + i[1]; }}));
}

TEST_P(Atomics, EveryDuplicateOfAScatterTakesEffect) {
  const Kernel kernel("bins", [](View x, View halves, View bins) {
    const Tile i = program_id(0) * 96 + arange(96), bin = x.gather({i}, -1);
    halves.scatter_add({bin}, 0.5, i % 5 != 0);
    bins(0, all).scatter_max({bin}, i);
    bins(1, all).scatter_min({bin}, -i);
    bins(2, all).scatter_xor({bin}, i);
    bins(3, all).scatter_or({bin}, i);
  });
  const Array x = Array::whole({250}, -1, 7, 3);
  Array halves = Array::full({7}, 0), bins = Array::full({4, 7}, 0);
  const Filled got_halves(halves, f16, device()), got_bins(bins, i32, device());
  kernel({.grid = {3}}, Filled(x, i32, device()).tensor(), got_halves.tensor(), got_bins.tensor());
  for (int i = 0; i < 250; ++i) {
    const int bin = static_cast<int>(x[{i}]);
    if (!halves.contains({bin})) continue;
    halves[{bin}] += i % 5 != 0 ? 0.5 : 0;
    bins[{0, bin}] = i;
    bins[{1, bin}] = -i;
    bins[{2, bin}] = int(bins[{2, bin}]) ^ i;
    bins[{3, bin}] = int(bins[{3, bin}]) | i;
  }
  EXPECT_TRUE(matches(got_halves, halves));
  EXPECT_TRUE(matches(got_bins, bins));
}

TEST_P(Atomics, TheLastProgramSeesWhatAllOthersStored) {
  const Kernel kernel("last_arrival", [](View parts, View arrivals, View out) {
    parts.store({program_id(0), 0}, program_id(0) * arange(200));
    exit_if(arrivals.atomic_add({0}, 1, MemoryOrder::acq_rel) != num_programs(0) - 1);
    out.store({0, 0}, parts.load({0, 0}, {12, 200}).sum(0));
  });
  const Guarded parts({12, 200}, i32, device()), out({1, 200}, i32, device());
  kernel({.grid = {12}}, parts.tensor(), Tensor::zeros({1}, i32, device()), out.tensor());
  EXPECT_TRUE(matches(out, {{1, 200}, [](const Shape& i) { return 66 * i[1]; }}));
}

}  // namespace
}  // namespace inlay::test

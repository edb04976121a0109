// Loops, branches and the grid. Most references are the kernel's own body, on C++ numbers.
#include <array>
#include <cmath>
#include <utility>

#include "support/array.h"
#include "support/device_test.h"

namespace inlay::test {
namespace {

using Control = DeviceTest;
INLAY_ON_EACH_DEVICE(Control);

TEST_P(Control, TheGridHasThreeAxes) {
  const Kernel kernel("grid", [](View out) {
    const Tile x = program_id(0), y = program_id(1), z = program_id(2);
    out.store({z, y, x}, 1 + x + num_programs(0) * (y + num_programs(1) * z) + 100 * num_programs(2));
  });
  const Guarded out({2, 3, 5}, i32, device());
  kernel({.grid = {5, 3, 2}}, out.tensor());
  EXPECT_TRUE(matches(out, Array::counting({2, 3, 5}).map([](double x) { return x + 200; })));
}

TEST_P(Control, RangesOfAnyStep) {
  const Kernel kernel("ranges", [](View out, Tile begin, Tile end, Tile step) {
    int row = 0;
    for (const Tile& by : {step, Tile(3), Tile(-2)}) {
      Tile count = zeros({}, i64), last = zeros({}, i64), bound = end;
      for (Tile j : range(begin, bound, by)) {
        ++count;
        last = j - begin;
        // Neither changes the loop.
        j += 100;
        bound -= 1;
      }
      out.store({row, 0}, count);
      out.store({row++, 1}, last);
    }
  });
  for (const Shape& c :
       {Shape{0, 10, 1}, {-7, 8, 5}, {9, -3, -4}, {4, 4, 1}, {0, 9, 0}, {9, 0, 2}, {INT64_MAX - 4, INT64_MAX, 3}}) {
    const Guarded out({3, 2}, i64, device());
    kernel({.grid = {1}}, out.tensor(), c[0], c[1], c[2]);
    Array want = Array::full({3, 2}, 0);
    const int64_t steps[] = {c[2], 3, -2}, distance = c[1] - c[0];
    for (int row = 0; row < 3; ++row) {
      for (int64_t j = 0; steps[row] > 0 ? j < distance : steps[row] < 0 && j > distance; j += steps[row]) {
        ++want[{row, 0}];
        want[{row, 1}] = j;
      }
    }
    EXPECT_TRUE(matches(out, want)) << to_string(c);
  }
}

TEST_P(Control, CarriedTilesBehaveAsInCpp) {
  auto body = [](auto& pair, auto& copy, auto& late, const auto& j) {
    late = copy;
    std::swap(pair[0], pair[1]);
    pair[1] += pair[0] + j;
    copy = pair[1];
  };
  const Kernel kernel("carried", [&](View out, Tile n) {
    Tiles pair = {arange(96), full({96}, 1, i32)};
    Tile copy = pair[0], late = pair[0];
    const Tile untouched = pair[0];
    for (Tile j : range(n)) body(pair, copy, late, j);
    int row = 0;
    for (const Tile& result : {pair[0], pair[1], late, untouched}) out.store({row++, 0}, result);
  });
  for (int n : {0, 1, 6}) {
    const Guarded out({4, 96}, i32, device());
    kernel({.grid = {1}}, out.tensor(), n);
    const Array want({4, 96}, [&](const Shape& i) {
      std::array<int64_t, 2> pair = {i[1], 1};
      int64_t copy = i[1], late = i[1];
      for (int j = 0; j < n; ++j) body(pair, copy, late, j);
      return std::array{pair[0], pair[1], late, i[1]}[i[0]];
    });
    EXPECT_TRUE(matches(out, want)) << n;
  }
}

TEST_P(Control, ACarriedTileMayBeTransposedAndSwapped) {
  const Kernel kernel("transposing", [](View x, Tile n) {
    Tile a = x.load({0, 0}, {12, 12}), b = a * 2;
    for ([[maybe_unused]] Tile j : range(n)) {
      a = a.t() + a.max(1);
      std::swap(a, b);
    }
    x.store({0, 0}, a - b);
  });
  Array a = Array::whole({12, 12}, -9, 9, 1), b = a.map([](double x) { return 2 * x; });
  const Filled x(a, f32, device());
  kernel({.grid = {1}}, x.tensor(), 3);
  for (int j = 0; j < 3; ++j) {
    a = Array(a.shape, [&](const Shape& i) {
      double top = -inf;
      for (int k = 0; k < 12; ++k) top = std::max(top, a[{i[0], k}]);
      return a[{i[1], i[0]}] + top;
    });
    std::swap(a, b);
  }
  EXPECT_TRUE(matches(x, {a.shape, [&](const Shape& i) { return a[i] - b[i]; }}));
}

TEST_P(Control, BranchesNestInLoops) {
  const Kernel kernel("nested", [](View x, View out) {
    Tile total = zeros({40}), evens = zeros({}, i32);
    for (Tile i : range(x.extent(0))) {
      const Tile row = x(i, all).load({0}, {40});
      Tile term;
      when(row.sum(0) > 0, [&] { term = row; }, [&] { term = -1; });
      for (Tile j : range(i)) when(j % 2 == 0, [&] { total += term * j; }, [&] { when(j > 2, [&] { ++evens; }); });
    }
    out.store({0}, total + evens);
  });
  const Array x = Array::whole({7, 40}, -9, 9, 2);
  const Guarded out({40}, f32, device());
  kernel({.grid = {1}}, Filled(x, f32, device()).tensor(), out.tensor());
  const Array want({40}, [&](const Shape& column) {
    double total = 0;
    for (int i = 0; i < 7; ++i) {
      double sum = 0;
      for (int k = 0; k < 40; ++k) sum += x[{i, k}];
      for (int j = 0; j < i; ++j) total += j % 2 == 0 ? (sum > 0 ? x[{i, column[0]}] : -1) * j : j > 2;
    }
    return total;
  });
  EXPECT_TRUE(matches(out, want));
}

TEST_P(Control, WhileLoopsOnTilesAndExits) {
  const Kernel kernel("collatz", [](View out) {
    exit_if(program_id(0) == 1);
    Tile n = program_id(0).to(i32) * 5 + arange(5) + 1, steps = zeros({5}, i32), tests = zeros({}, i32);
    repeat_while(
        [&] {
          ++tests;
          return (n > 1).any();
        },
        [&] {
          steps += n > 1;
          n = where(n == 1, n, where(n % 2 == 0, n / 2, 3 * n + 1));
        });
    out.store({program_id(0), 0}, steps);
    exit_if(tests < 10);
    out.store({program_id(0), 5}, tests);
  });
  const Filled out(Array::full({3, 6}, -1), i32, device());
  kernel({.grid = {3}}, out.tensor());
  EXPECT_TRUE(matches(out, {{3, 6}, {0, 1, 7, 2, 5, -1, -1, -1, -1, -1, -1, -1, 14, 9, 9, 17, 17, 18}}));
}

TEST_P(Control, ViewsAreCarried) {
  const Kernel kernel("ping_pong", [](View a, View b, View out, Tile n) {
    for ([[maybe_unused]] Tile j : range(n)) {
      b.store({0}, a.load({-1}, {200}) + a.load({0}, {200}));
      std::swap(a, b);
    }
    View rest = a;
    Tile total = zeros({});
    repeat_while([&] { return rest.extent(0) > 0; },
                 [&] {
                   total += rest.at({0});
                   rest = rest.slice(0, 7, rest.extent(0));
                 });
    when(n > 2, [&] { a = a.slice(0, 1, 150); });
    out.store({0}, a.load({0}, {200}) + total);
  });
  for (int n : {0, 2, 5}) {
    Array a = Array::whole({200}, -3, 3, 3);
    const Filled first(a, f32, device());
    const Guarded second({200}, {2}, f32, device(), 1), out({200}, f32, device());
    kernel({.grid = {1}}, first.tensor(), second.tensor(), out.tensor(), n);
    for (int j = 0; j < n; ++j) a = Array({200}, [&](const Shape& i) { return a.at({i[0] - 1}, 0) + a[i]; });
    double total = 0;
    for (int i = 0; i < 200; i += 7) total += a[{i}];
    EXPECT_TRUE(
        matches(out, {{200}, [&](const Shape& i) { return total + (n <= 2       ? a[i]
                                                                   : i[0] < 149 ? a[{i[0] + 1}]
                                                                                : 0); }}))
        << n;
  }
}

TEST_P(Control, ALoopReadsWhatItsLastIterationStored) {
  const Kernel kernel("running_rows", [](View x) {
    for (Tile i : range(1, x.extent(0))) x.store({i, 0}, x.load({i - 1, 1}, {1, 256}) + x.load({i, 0}, {1, 256}));
  });
  Array x = Array::whole({6, 256}, -9, 9, 4);
  const Filled memory(x, f32, device());
  kernel({.grid = {1}}, memory.tensor());
  for (const Shape& i : indices_of(x.shape)) x[i] += x.at({i[0] - 1, i[1] + 1}, 0);
  EXPECT_TRUE(matches(memory, x));
}

}  // namespace
}  // namespace inlay::test

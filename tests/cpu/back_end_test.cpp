// What could go wrong in the CPU back end in particular: fusion, the reuse of scratch memory, and its own mathematics.
#include <gmock/gmock.h>
#include <inlay/inspect.h>

#include <cmath>

#include "support/array.h"
#include "toolchain/compiler.h"

namespace inlay::test {
namespace {

const Device cpu = Device::cpu();

/// Runs `function` on the whole of `input`, as one tile.
Array run(const Array& input, DType dtype, const Shape& result, const std::function<Tile(const Tile&)>& function) {
  Kernel kernel("tanhf", [&](View x, View y) { y.store({0, 0}, function(x.load({0, 0}, input.shape))); });
  Tensor output = Tensor::empty(result, dtype, cpu);
  kernel({.grid = {1}}, Filled(input, dtype, cpu).tensor(), output);
  return Array(output);
}

TEST(CpuBackEnd, AKernelMayHaveTheNameOfAFunctionThatItCalls) {
  Array x = Array::noise({1, 19}, f32, 1);
  EXPECT_TRUE(matches(run(x, f32, x.shape, [](const Tile& t) { return tanh(t); }),
                      x.map([](double v) { return std::tanh(v); }), {.relative = 4e-7}));
}

TEST(CpuBackEnd, ExponentialsAreWithinTwoUlpFromUnderflowToOverflow) {
  Array x({128, 512}, [](const Shape& at) { return static_cast<float>((at[0] * 512 + at[1]) * 0.00457 - 160); });
  for (bool base_two : {false, true}) {
    Array got = run(x, f32, x.shape, [&](const Tile& t) { return base_two ? exp2(t) : exp(t); });
    for (size_t i = 0; i < x.values.size(); ++i) {
      double want = base_two ? std::exp2(x.values[i]) : std::exp(x.values[i]);
      if (std::isinf(rounded(want, f32)))
        ASSERT_EQ(got.values[i], inf) << x.values[i];
      else
        ASSERT_NEAR(got.values[i], want, 2 * ulp(want, f32)) << x.values[i];
    }
  }
}

TEST(CpuBackEnd, LoadsComeBeforeStoresWhereverTheirBoxesLie) {
  const Kernel kernel("moves", [](View x, Tile from, Tile row, Tile column) {
    const Tile values = x.load({1, from}, {3, 40}), doubled = values + values;
    x.store({row, column}, doubled + 1);
    x.store({8, 0}, (values * doubled).max());
  });
  const Array before({9, 100}, [](const Shape& at) { return at[0] * 100 + at[1]; });
  // In place, shifted along either axis, apart, and over each edge.
  for (const auto& [from, row, column] : {std::array{0, 1, 0},
                                          {0, 1, 1},
                                          {0, 2, 0},
                                          {5, 0, 4},
                                          {0, 4, 0},
                                          {0, 1, 50},
                                          {70, 4, 0},
                                          {0, 4, 70},
                                          {0, -1, -3}}) {
    const Filled x(before, f32, cpu);
    kernel({.grid = {1}}, x.tensor(), from, row, column);
    const Array want(before.shape, [&](const Shape& at) -> double {
      const int64_t i = at[0] - row, j = at[1] - column, greatest = 300 + std::min(from + 39, 99);
      if (at == Shape{8, 0}) return 2 * greatest * greatest;
      if (i < 0 || i >= 3 || j < 0 || j >= 40) return before[at];
      return from + j < 100 ? 2 * before[{1 + i, from + j}] + 1 : 1;
    });
    EXPECT_TRUE(matches(Array(x.tensor()), want)) << from << " to " << row << ", " << column;
  }
}

TEST(CpuBackEnd, AFactorThatIsReadInPlaceIsThatOfItsLoad) {
  const Kernel kernel("factors", [](View x, View y, int rows, bool transposed, bool overwrites) {
    Tile sums = zeros({rows, 32});
    for (Tile first : range(0, 48, 32)) {  // The second box is half outside.
      const Tile factor = x.load({first, 0}, {32, 32});
      if (overwrites) x.store({first, 0}, zeros({32, 32}));
      sums = dot(full({rows, 32}, 1, x.dtype()), transposed ? factor.t() : factor, sums);
    }
    y.store({0, 0}, sums);
  });
  const Array values({48, 32}, [](const Shape& at) { return (at[0] * 7 + at[1] * at[1]) % 13; });
  for (int variant = 0; variant < 16; ++variant) {
    const int rows = variant & 1 ? 3 : 9;
    const bool transposed = variant & 2;
    Array want = Array::full({rows, 32}, 0);
    for (size_t i = 0; i < values.values.size(); ++i)
      for (int row = 0; row < rows; ++row) want.values[row * 32 + (transposed ? i / 32 : i) % 32] += values.values[i];
    const Tensor y = Tensor::empty(want.shape, f32, cpu);
    kernel({.grid = {1}}, Filled(values, variant & 4 ? bf16 : f32, cpu).tensor(), y, rows, transposed,
           (variant & 8) != 0);
    EXPECT_TRUE(matches(Array(y), want)) << variant;
  }
}

TEST(CpuBackEnd, RowsThatAreReadInPlaceAreThoseOfTheirLoad) {
  constexpr int width = 520;
  const Kernel kernel("in_place", [](View x, Tile from, Tile row, Tile column, bool overwrites) {
    const Tile values = x.load({1, from}, {3, width}), weights = x.select(0, 0).load({0}, {width});
    if (overwrites) x.store({1, 0}, zeros({1, 16}));
    x.store({row, column}, (values - values.max(1)) * weights);
  });
  const Array before = Array::whole({8, 600}, 1, 99, 1);
  // In place, shifted along either axis, over the weights, apart, and over each edge.
  const std::array<int, 3> cases[] = {{0, 1, 0}, {0, 1, 17}, {0, 2, 0},  {0, 0, 0},  {0, -2, 0},
                                      {9, 4, 5}, {90, 4, 0}, {0, 4, 90}, {-4, 6, -3}};
  for (const Placement& placement : {Placement{}, Placement{{-600, 1}}, Placement{{1, 8}}}) {
    for (const auto& [from, row, column] : cases) {
      for (const bool overwrites : {false, true}) {
        Array want = before;
        if (overwrites) std::fill_n(&want[{1, 0}], 16, 0);
        for (int i = 0; i < 3; ++i) {
          double greatest = 0;
          for (int j = 0; j < width; ++j) greatest = std::max(greatest, before.at({1 + i, from + j}, 0));
          for (int j = 0; j < width; ++j)
            if (want.contains({row + i, column + j}))
              want[{row + i, column + j}] = (before.at({1 + i, from + j}, 0) - greatest) * before[{0, j}];
        }
        const Filled x(before, f32, cpu, placement);
        kernel({.grid = {1}}, x.tensor(), from, row, column, overwrites);
        EXPECT_TRUE(matches(x, want)) << to_string(placement.strides) << from << " to " << row << ", " << column;
      }
    }
  }
}

TEST(CpuBackEnd, LongRowsAreStoredWhereverTheirBoxLies) {
  const Kernel kernel("rows",
                      [](View y, Tile row, Tile column) { y.store({row, column}, arange(600).reshape({2, 300})); });
  const Array before = Array::full({4, 310}, -1);
  for (const Placement& placement : {Placement{}, Placement{{-320, 1}}, Placement{{1, 4}}}) {
    for (const auto& [row, column] : {std::array{1, 3}, {3, 0}, {0, 20}, {-1, -7}}) {
      const Filled y(before, f32, cpu, placement);
      kernel({.grid = {1}}, y.tensor(), row, column);
      const Array want(before.shape, [&](const Shape& at) {
        const int64_t i = at[0] - row, j = at[1] - column;
        return i >= 0 && i < 2 && j >= 0 && j < 300 ? 300 * i + j : -1;
      });
      EXPECT_TRUE(matches(y, want)) << to_string(placement.strides) << " at " << row << ", " << column;
    }
  }
}

TEST(CpuBackEnd, LongSumsStayAccurateAlongEitherAxis) {
  // Added one by one, these come out wrong in the fourth digit.
  constexpr int64_t length = 30001;
  const double tenth = 0.1F;
  EXPECT_TRUE(matches(run(Array::full({2, length}, tenth), f32, {2, 1}, [](const Tile& t) { return t.sum(1); }),
                      Array::full({2, 1}, tenth * length), {.relative = 2e-6}));
  EXPECT_TRUE(matches(run(Array::full({length, 2}, tenth), f32, {1, 2}, [](const Tile& t) { return t.sum(0); }),
                      Array::full({1, 2}, tenth * length), {.relative = 2e-6}));
}

TEST(CpuBackEnd, ALongChainOfOperationsDoesNotExhaustTheStack) {
  Array x = Array::counting({1, 4});
  Array got = run(x, f64, x.shape, [](const Tile& t) {
    Tile sum = t;
    for (int step = 0; step < 5000; ++step) sum = sum + t;
    return sum;
  });
  EXPECT_TRUE(matches(got, x.map([](double v) { return 5001 * v; })));
}

TEST(CpuBackEnd, FusionDoesNotMultiplyWork) {
  // Fused blindly, each step would double the code.
  Array got = run(Array::counting({2, 2}), f64, {2, 2}, [](Tile t) {
    for (int step = 0; step < 60; ++step) t = (t + t.t()) * 0.5;
    return t;
  });
  EXPECT_TRUE(matches(got, Array({2, 2}, {1, 2.5, 2.5, 4})));
}

TEST(CpuBackEnd, ATileOutlivesTheFusedOperationsThatReadIt) {
  Kernel kernel("late", [](View x) {
    Tile fused = x.load({0}, {20}).flip(0) + 1;
    for (Tile iteration : range(0, 3, 1)) {
      Tile fresh = x.load({20}, {20});
      x.store({20}, fresh + fused * iteration);
      x.store({0}, zeros({20}));
    }
  });
  Filled x(Array::counting({40}), i64, cpu);
  kernel({.grid = {1}}, x.tensor());
  EXPECT_TRUE(matches(x, Array({40}, [](const Shape& at) { return at[0] < 20 ? 0 : at[0] + 1 + 3 * (41 - at[0]); })));
}

std::string plan_of(const std::function<void(const View&)>& body) {
  Kernel kernel("planned", [&](View x) { body(x); });
  auto traced =
      trace_kernels(cpu.target(), [&](Device device) { kernel({.grid = {1}}, Tensor::empty({1024}, f32, device)); });
  return runtime::compile(traced.at(0), cpu.target()).plan;
}

TEST(CpuBackEnd, ScratchMemoryIsReused) {
  const std::string plan = plan_of([](const View& x) {
    for (int pass = 0; pass < 50; ++pass) x.store({0}, x.load({1}, {1024}) + 1);
  });
  EXPECT_THAT(plan, ::testing::HasSubstr("\"scratch_bytes\":4096,"));
}

TEST(CpuBackEnd, ProgramsKeepTheirOrderWhereItCanMatter) {
  auto is_unordered = [](const std::function<void(const View&)>& body) {
    return plan_of(body).find("\"is_unordered\":true") != std::string::npos;
  };
  EXPECT_TRUE(is_unordered([](const View& x) { x.store({program_id(0) * 8}, zeros({8})); }));
  EXPECT_FALSE(is_unordered([](const View& x) { x.atomic_add({0}, zeros({8})); }));
  EXPECT_FALSE(is_unordered([](const View&) { print("{}", program_id(0)); }));
  EXPECT_FALSE(is_unordered([](const View& x) {
    for (Tile i : range(0, x.extent(0) - program_id(0), 8)) x.store({i}, zeros({8}));
  }));
}

TEST(CpuBackEnd, EachUnorderedProgramRunsOnce) {
  const Kernel kernel("once", [](View x) { x.store({program_id(0)}, x.load({program_id(0)}, {1}) + 1); });
  for (const int programs : {1, 2, 3, 33, 67, 1000, 100003}) {
    const Filled x(Array::full({programs + 64}, 0), i32, cpu);
    kernel({.grid = {programs}}, x.tensor());
    EXPECT_TRUE(matches(x, Array({programs + 64}, [&](const Shape& at) { return at[0] < programs; }))) << programs;
  }
}

}  // namespace
}  // namespace inlay::test

// The dtypes and shapes of results, and what C++ accepts.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "dsl/traced.h"

namespace inlay::test {
namespace {

template <class T>
concept HasFreeFunctions = requires(T x) { inlay::min(x, x); } || requires(T x) { inlay::exp(x); } ||
                           requires(T x) { inlay::where(x, x, x); } || requires(T x) { inlay::pow(x, x); };
static_assert(HasFreeFunctions<Tile> && !HasFreeFunctions<int> && !HasFreeFunctions<double>);
static_assert(cdiv(-36, 5) == -7 && floordiv(-36, 5) == -8 && cdiv(36, -5) == -7 && cdiv(-36, -5) == 8);
static_assert(cdiv(size_t{36}, 5) == 8 && cdiv(INT64_MAX, 2) == INT64_MAX / 2 + 1 && floordiv(35, -5) == -7);
static_assert(cdiv(1, 0) == 0 && cdiv(INT32_MIN, -1) == INT32_MIN);

class Types : public ::testing::Test {
 protected:
  static Tile of(DType dtype) { return zeros({4}, dtype); }
  static std::string type(const Tile& tile) { return to_string(tile.dtype()) + to_string(tile.shape()); }

  Trace trace{"k"};
};

TEST_F(Types, TheHigherKindWinsAndThenTheWider) {
  const DType cases[][3] = {{boolean, i8, i8},      {i64, f16, f16},  {i8, i32, i32},  {u8, i16, i16},
                            {i32, u32, u32},        {u32, i64, i64},  {i64, u64, u64}, {i8, u8, i16},
                            {f16, bf16, f32},       {bf16, f64, f64}, {f16, f32, f32}, {bf16, bf16, bf16},
                            {boolean, boolean, i32}};
  for (const auto& [a, b, result] : cases) {
    EXPECT_EQ((of(a) + of(b)).dtype(), result) << to_string(a) << " + " << to_string(b);
    EXPECT_EQ((of(b) * of(a)).dtype(), result) << to_string(b) << " * " << to_string(a);
  }
  EXPECT_EQ((of(u8) << of(i64)).dtype(), u8);
  EXPECT_EQ((of(boolean) & of(boolean)).dtype(), boolean);
  EXPECT_EQ((of(f16) < of(i8)).dtype(), boolean);
  EXPECT_EQ(exp(of(i32)).dtype(), f32);
  EXPECT_EQ(floor(of(i32)).dtype(), i32);
}

TEST_F(Types, NumbersTakeTheTilesDtype) {
  const Tile half = 0.5, parameter = trace.scalar_parameter(f64, true);
  EXPECT_EQ((of(i8) + 1).dtype(), i8);
  EXPECT_EQ((1 << of(u32)).dtype(), u32);
  EXPECT_EQ((of(bf16) * -half).dtype(), bf16);
  EXPECT_EQ((of(i64) * 0.5).dtype(), f32);
  EXPECT_EQ(where(of(boolean), 1, 0).dtype(), i64);
  EXPECT_EQ(where(of(boolean), 1, 0.5).dtype(), f32);
  EXPECT_EQ(where(of(boolean), of(f8e4m3), 0).dtype(), f8e4m3);
  EXPECT_EQ((1 - parameter).dtype(), f64);
  EXPECT_EQ((of(f16) * exp(1 - parameter)).dtype(), f16);
  EXPECT_EQ((of(i32) * parameter).dtype(), f32);
  EXPECT_EQ((of(f16) * trace.scalar_parameter(f32)).dtype(), f32);
}

TEST_F(Types, UpdatesConvertBackWithinAKind) {
  Tile narrow = of(f16), whole = of(i8);
  EXPECT_EQ((narrow += of(f32)).dtype(), f16);
  EXPECT_EQ((whole *= of(i64)).dtype(), i8);
  EXPECT_EQ((whole *= 0.5).dtype(), f32);
}

TEST_F(Types, ReductionsKeepTheirAxisAndWidenSums) {
  const Tile x = zeros({2, 3, 5}, f16);
  EXPECT_EQ(type(x.sum(-2)), "f32[2, 1, 5]");
  EXPECT_EQ(type(x.max(0)), "f16[1, 3, 5]");
  EXPECT_EQ(type(x.argmin(2)), "i32[2, 3, 1]");
  EXPECT_EQ(type(x.max_with_index(1).values), "f16[2, 1, 5]");
  EXPECT_EQ(type(x.min_with_index().indices), "i32[]");
  EXPECT_EQ(type(x.topk_with_indices(2, 3).values), "f16[2, 3, 3]");
  EXPECT_EQ(type(x.sort_with_indices(0).indices), "i32[2, 3, 5]");
  EXPECT_EQ(type(x.any()), "boolean[]");
  EXPECT_EQ(type(of(u8).sum()), "i32[]");
  EXPECT_EQ(type(of(u64).sum()), "u64[]");
}

TEST_F(Types, ShapeOperations) {
  const Tile x = zeros({2, size_t{3}, 4L});
  EXPECT_EQ(type(x + zeros({5, 1, 3, 1})), "f32[5, 2, 3, 4]");
  EXPECT_EQ(type(x.reshape({-1, 6})), "f32[4, 6]");
  EXPECT_EQ(type(x.unsqueeze(-1).t().squeeze(2)), "f32[2, 3, 4]");
  EXPECT_EQ(type(x.permute({-1, 0, 1})), "f32[4, 2, 3]");
  EXPECT_EQ(type(x.slice(2, 3, 0, -2)), "f32[2, 3, 2]");
  EXPECT_EQ(type(concat({x, zeros({2, 1, 4}, f64)}, 1)), "f64[2, 4, 4]");
  EXPECT_EQ(type(dot(zeros({2, 3, 4}, u8), zeros({2, 4, 5}, u8))), "i32[2, 3, 5]");
  EXPECT_EQ(type(dot(zeros({3, 4}, f8e4m3), zeros({4, 5}, f8e5m2))), "f32[3, 5]");
}

TEST_F(Types, CarriedTilesGiveNumbersTheirType) {
  Tile kept = zeros({2, 3}, bf16), set_by_both, both_numbers;
  for (Tile j : range(3)) kept = 1;
  when(
      program_id(0),
      [&] {
        set_by_both = 0;
        both_numbers = 1;
      },
      [&] {
        set_by_both = of(i16);
        both_numbers = 0.5;
      });
  EXPECT_EQ(type(kept), "bf16[2, 3]");
  EXPECT_EQ(type(set_by_both), "i16[4]");
  EXPECT_EQ(type(both_numbers), "f32[]");
}

}  // namespace
}  // namespace inlay::test

TEST(Names, TileFunctionsWinOverThoseOfStdAndLeaveNumbersToThem) {
  using namespace inlay;
  using namespace std;
  const Trace trace("k");
  const Tile x = zeros({4}, f16);
  EXPECT_EQ((clamp(min(x, x), max(x, x), x) + clamp(x, 0, 1) + max(0, abs(x)) + pow(x, 2) + fma(x, x, 1)).dtype(), f16);
  EXPECT_EQ(max(1, 2) + exp(0.0), 3);
}

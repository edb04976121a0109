// ops::attention against its reference.
#include <gmock/gmock.h>
#include <inlay/ops.h>

#include <algorithm>
#include <cmath>

#include "kernels/references.h"
#include "support/device_test.h"

namespace inlay::test {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::StartsWith;

using Attention = DeviceTest;
INLAY_ON_EACH_DEVICE(Attention);

struct Problem {
  DType dtype;
  int size, queries, keys;
  bool causal = false;
  int batch = 1, heads = 1, key_heads = 1;
  std::optional<double> scale = {};
  Placement placement = {};  // Of q, k and v.
};

double worst_error(const Array& got, const Array& want) {
  double worst = 0;
  for (size_t i = 0; i < want.values.size(); ++i) worst = std::max(worst, std::abs(got.values[i] - want.values[i]));
  return worst;
}

Attended run(const Array& q, const Array& k, const Array& v, const Problem& p, Device device) {
  const Guarded out(q.shape, p.dtype, device), lse({p.batch, p.heads, p.queries}, f32, device);
  ops::attention(Filled(q, p.dtype, device, p.placement).tensor(), Filled(k, p.dtype, device, p.placement).tensor(),
                 Filled(v, p.dtype, device, p.placement).tensor(),
                 {.causal = p.causal, .scale = p.scale, .out = out.tensor(), .lse = lse.tensor()});
  return {out, lse};
}

void check(const Problem& p, Device device) {
  SCOPED_TRACE(to_string(p.dtype) + " with " + to_string(Shape{p.queries, p.keys}) + " queries and keys");
  const Shape of_keys = {p.batch, p.keys, p.key_heads, p.size};
  const Array q = Array::noise({p.batch, p.queries, p.heads, p.size}, p.dtype, 1).map([](double x) { return 8 * x; });
  const Array k = Array::noise(of_keys, p.dtype, 2), v = Array::noise(of_keys, p.dtype, 3);
  const double scale = p.scale.value_or(1 / std::sqrt(p.size));
  const Attended want = reference_attention(q, k, v, p.causal, scale), got = run(q, k, v, p, device);
  const double plain_error = worst_error(reference_attention(q, k, v, p.causal, scale, p.dtype).out, want.out);
  EXPECT_TRUE(matches(got.out, want.out, {.absolute = 2 * plain_error}));
  EXPECT_TRUE(matches(got.lse, want.lse, {.absolute = 2e-5, .relative = 2e-6}));
}

TEST_P(Attention, AllKeys) {
  check({bf16, 128, 130, 300}, device());
  check({f16, 64, 7, 400}, device());
}

TEST_P(Attention, CausalIsAlignedBottomRight) {
  check({bf16, 128, 200, 200, true}, device());
  check({f16, 64, 70, 333, true}, device());
  check({f16, 64, 1, 129, true}, device());
}

TEST_P(Attention, MoreBlocksOfQueriesThanCores) {
  for (bool causal : {false, true}) {
    check({.dtype = bf16, .size = 32, .queries = 300, .keys = 150, .causal = causal, .heads = device().cores() / 3 + 1},
          device());
  }
}

TEST_P(Attention, ManyQueriesOfSmallHeads) { check({f16, 64, 2100, 260, true}, device()); }

TEST_P(Attention, Floats) {
  check({f32, 64, 40, 70}, device());
  check({f32, 128, 35, 50, true}, device());
}

TEST_P(Attention, BatchesAndGroupedHeads) {
  check({.dtype = f16, .size = 64, .queries = 9, .keys = 20, .causal = true, .batch = 2, .heads = 6, .key_heads = 2},
        device());
}

TEST_P(Attention, AnyScale) {
  for (double scale : {0.05, 0.0, -0.1})
    check({.dtype = f16, .size = 64, .queries = 9, .keys = 20, .causal = true, .scale = scale}, device());
}

TEST_P(Attention, StridedAndUnalignedInputsWithNanBetweenRows) {
  Problem problem = {.dtype = f16, .size = 64, .queries = 20, .keys = 20, .heads = 2, .key_heads = 2};
  problem.placement = {{8000, 3 * 2 * 64, 64, 1}};  // As in a fused QKV tensor.
  check(problem, device());
  problem.placement = {{8000, 67, 67 * 20, 1}, 1};
  check(problem, device());
  problem.placement = {{8000, 1, 20, 40}};
  check(problem, device());
}

TEST_P(Attention, ARowWithNoVisibleKeyIsZero) {
  check({f16, 64, 300, 20, true}, device());
  check({f16, 64, 5, 0}, device());
}

TEST_P(Attention, EmptyResults) {
  const Tensor none = Tensor::empty({2, 0, 4, 64}, bf16, device()), some = Tensor::zeros({2, 5, 4, 64}, bf16, device());
  const auto [out, lse] = ops::attention(none, some, some);
  EXPECT_EQ(to_string(out) + to_string(lse), "bf16[2, 0, 4, 64]f32[2, 4, 0]");
}

TEST_P(Attention, AnyFiniteScoreGivesTheRightResult) {
  for (double score : {133120.0, 1e30, -1e30, 1e38, 3e38, -3e38}) {
    for (int keys : {1, 256}) {
      const Problem problem = {.dtype = bf16, .size = 128, .queries = 3, .keys = keys, .scale = 1};
      auto first_column = [](const Shape& shape, double x) {
        return Array(shape, [=](const Shape& i) { return i[3] == 0 ? x : 0; });
      };
      const Array v({1, keys, 1, 128}, [](const Shape& i) { return i[3] - 64; });
      const Attended got = run(first_column({1, 3, 1, 128}, score), first_column(v.shape, 1), v, problem, device());
      EXPECT_TRUE(matches(got.out, {{1, 3, 1, 128}, [](const Shape& i) { return i[3] - 64; }}))
          << score << ", " << keys;
      EXPECT_TRUE(matches(got.lse, Array::full({1, 1, 3}, rounded(score, bf16) + std::log(keys)), {.relative = 1e-6}))
          << score;
    }
  }
}

TEST_P(Attention, RepeatsBitForBit) {
  const Array x = Array::noise({1, 140, 1, 64}, f16, 1);
  const Problem problem = {f16, 64, 140, 140, true};
  EXPECT_TRUE(matches(run(x, x, x, problem, device()).out, run(x, x, x, problem, device()).out));
}

TEST_P(Attention, ErrorsNameTheOpAndTheValues) {
  auto make = [&](const Shape& shape, DType dtype = f16) { return Tensor::empty(shape, dtype, device()); };
  auto names = [](const char* value) { return AllOf(StartsWith("attention: "), HasSubstr(value)); };
  auto error = [](const Tensor& q, const Tensor& k, const Tensor& v, const std::optional<Tensor>& out = {}) {
    return error_of([&] { ops::attention(q, k, v, {.out = out}); });
  };
  const Tensor x = make({2, 5, 4, 64}), three_heads = make({2, 5, 3, 64}), whole = make(x.shape(), i32);
  EXPECT_THAT(error(make({5, 64}), x, x), names("f16[5, 64]"));
  EXPECT_THAT(error(whole, whole, whole), names("i32"));
  EXPECT_THAT(error(x, make(x.shape(), bf16), x), names("bf16"));
  EXPECT_THAT(error(x, three_heads, three_heads), names("3"));
  EXPECT_THAT(error(x, make({2, 5, 4, 128}), x), names("128"));
  EXPECT_THAT(error(x, x, make({2, 6, 4, 64})), names("6"));
  EXPECT_THAT(error(make({7, 5, 4, 64}), x, x), names("7"));
  EXPECT_THAT(error(x, x, x, three_heads), names("f16[2, 5, 3, 64]"));
}

}  // namespace
}  // namespace inlay::test

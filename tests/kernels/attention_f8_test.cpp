// Attention on f8 inputs, against the reference on what their scales make of them.
#include <gmock/gmock.h>

#include <cmath>

#include "kernels/attention_problem.h"
#include "support/device_test.h"

namespace inlay::test {
namespace {

using ::testing::HasSubstr;

using AttentionF8 = DeviceTest;
INLAY_ON_EACH_DEVICE(AttentionF8);

/// Its inputs are packed, or one whole sequence.
void check_f8(const AttentionProblem& p, DType dtype, Device device) {
  int64_t queries = 0, keys = 0;
  for (const auto& lengths : p.lengths) queries += lengths.first, keys += lengths.second;
  const Array q = Array::noise({queries, p.heads, p.size}, dtype, 1),
              k = Array::noise({keys, p.key_heads, p.size}, dtype, 2), v = Array::noise(k.shape, dtype, 3);
  auto scaled = [&](const Array& array, double factor) {
    return Array(array.shape, [&](const Shape& i) {
      const int64_t key_head = i[1] * p.key_heads / array.shape[1];
      return array[i] * factor * static_cast<double>(1 + key_head);
    });
  };
  AttentionVariant variant(p, device);
  const Attended want = reference_batch(p, variant, scaled(q, 3), scaled(k, 0.75), scaled(v, 0.5), q, f64);

  auto scale = [&](double factor) {
    return upload(Array::counting({p.key_heads}).map([=](double x) { return factor * x; }), f32, device);
  };
  auto input = [&](const Array& a) {
    return upload(a, dtype, device).reshape(p.packed ? a.shape : Shape{1, a.shape[0], a.shape[1], a.shape[2]});
  };
  ops::AttentionOptions& options = variant.options;
  std::tie(options.q_scale, options.k_scale, options.v_scale) = std::tuple(scale(3), scale(0.75), scale(0.5));
  const auto [out, lse] = ops::attention(input(q), input(k), input(v), options);
  EXPECT_EQ(out.dtype(), bf16);
  // Each weight may be rounded by a sixteenth, which averages out, and the largest is exact. Values are 1 at most.
  EXPECT_TRUE(matches({want.out.shape, Array(out).values}, want.out, {.absolute = 0.03}));
  EXPECT_TRUE(matches({want.lse.shape, Array(lse.transposed(-1, -2)).values}, want.lse, {.absolute = 0.01}));
}

TEST_P(AttentionF8, WholeSequences) {
  check_f8({.size = 128, .lengths = {{130, 300}}, .heads = 4, .key_heads = 2, .causal = true}, f8e4m3, device());
  check_f8({.size = 256, .lengths = {{100, 150}}, .heads = 1, .key_heads = 1}, f8e4m3, device());
}

TEST_P(AttentionF8, PackedSequencesWithAWindowAndSinks) {
  check_f8(
      {.size = 128, .lengths = {{150, 290}, {0, 5}, {140, 131}}, .packed = true, .window = {100, 20}, .sinks = true},
      f8e5m2, device());
}

TEST_P(AttentionF8, ErrorsNameTheValues) {
  auto make = [&](DType dtype) { return Tensor::empty({1, 5, 2, 32}, dtype, device()); };
  const Tensor narrow = make(f8e4m3), wide = make(bf16), one = Tensor::empty({}, f32, device());
  EXPECT_THAT(error_of([&] { ops::attention(narrow, wide, wide); }), HasSubstr("differs in dtype"));
  EXPECT_THAT(error_of([&] { ops::attention(wide, narrow, make(f8e5m2)); }), HasSubstr("f8e5m2"));
  EXPECT_THAT(error_of([&] { ops::attention(wide, narrow, narrow, {.q_scale = one}); }), HasSubstr("a q of f8"));
  EXPECT_THAT(error_of([&] { ops::attention(wide, wide, wide, {.v_scale = one}); }), HasSubstr("a v of f8"));
  EXPECT_THAT(error_of([&] { ops::attention_backward(wide, wide, narrow, narrow, {wide, one}); }),
              HasSubstr("no gradients for f8"));
}

}  // namespace
}  // namespace inlay::test

// ops::attention_decode and ops::merge_attention against the reference.
#include <gmock/gmock.h>

#include <cmath>

#include "kernels/attention_problem.h"
#include "support/device_test.h"

namespace inlay::test {
namespace {

using ::testing::HasSubstr;

using Decode = DeviceTest;
INLAY_ON_EACH_DEVICE(Decode);

struct CacheKind {
  std::optional<DType> dtype = {};  ///< An f8 one holds the keys times 2 and the values times 4.
  bool is_latent = false;
};

/// A `page_size` of 0 is a contiguous cache. Pages lie in reverse order, and all that no key fills is NaN.
void check_decode(const AttentionProblem& p, int page_size, int splits, Device device, const CacheKind& kind = {}) {
  SCOPED_TRACE("pages of " + std::to_string(page_size) + " in " + std::to_string(splits) + " splits");
  std::vector<int> lengths, starts = {0}, q_starts = {0};
  for (const auto& [queries, keys] : p.lengths) {
    starts.push_back(starts.back() + lengths.emplace_back(keys));
    q_starts.push_back(q_starts.back() + queries);
  }
  const int64_t batch = std::ssize(p.lengths), tokens = q_starts.back();
  auto shape_of = [&](int size) {
    return p.packed ? Shape{tokens, p.heads, size} : Shape{batch, tokens / batch, p.heads, size};
  };
  const DType stored = kind.dtype.value_or(p.dtype);
  const int64_t slots = page_size > 0 ? page_size : std::ranges::max(lengths) + 3,
                pages = cdiv(std::ranges::max(lengths), slots);
  auto page_at = [&](int64_t number) { return page_size > 0 ? batch * pages - 1 - number : number; };
  auto cache = [&](const Array& packed, double f8_factor) {
    auto element = [&](const Shape& i) {
      const int64_t sequence = page_at(i[0]) / pages, j = page_at(i[0]) % pages * slots + i[1];
      return j < lengths[sequence] ? (kind.dtype ? f8_factor : 1) * packed[{starts[sequence] + j, i[2], i[3]}] : NAN;
    };
    return upload({{batch * pages, slots, p.key_heads, packed.shape[2]}, element}, stored, device);
  };
  const Array q = Array::noise({tokens, p.heads, p.size}, p.dtype, 1).map([](double x) { return 8 * x; });
  const Array k = Array::noise({starts.back(), p.key_heads, p.size}, stored, 2);
  const Shape v_shape = {starts.back(), p.key_heads, p.value_size};
  const Array v =
      kind.is_latent ? Array(v_shape, [&](const Shape& i) { return k[i]; }) : Array::noise(v_shape, stored, 3);
  const AttentionVariant variant(p, device);
  const Array no_gradient = Array::full({tokens, p.heads, p.value_size}, 0);
  const Attended want = reference_batch(p, variant, q, k, v, no_gradient, f64);

  const Guarded out(shape_of(p.value_size), p.dtype, device),
      lse(p.packed ? Shape{p.heads, tokens} : Shape{batch, p.heads, tokens / batch}, f32, device);
  const ops::AttentionOptions& given = variant.options;
  ops::DecodeOptions options = {.causal = p.causal,
                                .window = p.window,
                                .softcap = p.softcap,
                                .alibi_slopes = given.alibi_slopes,
                                .sinks = given.sinks,
                                .q_starts = given.q_starts,
                                .splits = splits,
                                .score = given.score,
                                .mask = given.mask,
                                .tables = given.tables,
                                .out = out.tensor(),
                                .lse = lse.tensor()};
  if (page_size > 0)
    options.page_table =
        upload({{batch, pages}, [&](const Shape& i) { return page_at(i[0] * pages + i[1]); }}, i32, device);
  if (kind.dtype) {
    options.k_scale = Tensor::full({}, 0.5, f32, device);
    options.v_scale = Tensor::full({p.key_heads}, 0.25, f32, device);
  }
  const Tensor keys = cache(k, 2), values = kind.is_latent ? keys.slice(3, 0, p.value_size) : cache(v, 4);
  ops::attention_decode(upload(q, p.dtype, device).reshape(shape_of(p.size)), keys, values,
                        Tensor::from(lengths, {batch}, device), options);
  EXPECT_TRUE(is_accurate(out, want.out, reference_batch(p, variant, q, k, v, no_gradient, p.dtype).out, 2));
  EXPECT_TRUE(matches({want.lse.shape, Array(lse.tensor().transposed(-1, -2)).values}, want.lse,
                      {.absolute = 2e-5 + p.softcap * 0x1p-10}));
}

TEST_P(Decode, AnyPageSizeAndNumberOfSplits) {
  const AttentionProblem problem = {
      .dtype = bf16, .size = 128, .lengths = {{1, 300}, {1, 0}, {1, 37}}, .heads = 8, .key_heads = 2};
  for (const auto& [page_size, splits] : {std::pair(16, 0), {16, 1}, {16, 40}, {0, 3}, {48, 3}, {5, 3}})
    check_decode(problem, page_size, splits, device());
}

TEST_P(Decode, SeveralQueriesWithEveryOption) {
  check_decode({.size = 40,
                .value_size = 64,
                .lengths = {{7, 200}, {7, 3}},
                .heads = 6,
                .key_heads = 2,
                .causal = true,
                .window = {90, -1},
                .softcap = 4,
                .alibi = true,
                .score = true,
                .mask = true},
               32, 2, device());
  check_decode({.dtype = f32, .lengths = {{2, 70}}, .heads = 20, .causal = true}, 0, 2, device());
}

TEST_P(Decode, PrefillsAndDecodesInOneCall) {
  const AttentionProblem problem = {.size = 64,
                                    .lengths = {{1, 300}, {70, 200}, {0, 9}, {3, 3}, {9, 40}, {1, 0}},
                                    .heads = 6,
                                    .key_heads = 2,
                                    .packed = true,
                                    .causal = true,
                                    .sinks = true};
  for (const auto& [page_size, splits] : {std::pair(16, 1), {64, 2}})
    check_decode(problem, page_size, splits, device());
}

TEST_P(Decode, ACacheOfF8) {
  check_decode({.dtype = bf16, .size = 64, .lengths = {{1, 150}, {1, 37}}, .heads = 4, .key_heads = 2}, 16, 2, device(),
               {.dtype = f8e4m3});
  check_decode({.dtype = f16, .size = 128, .lengths = {{1, 150}, {1, 37}}, .heads = 4, .key_heads = 2}, 64, 2, device(),
               {.dtype = f8e5m2});
}

TEST_P(Decode, LatentAttention) {
  check_decode({.dtype = bf16, .size = 576, .value_size = 512, .lengths = {{1, 150}, {1, 37}}, .heads = 16}, 64, 2,
               device(), {.is_latent = true});
}

TEST_P(Decode, NonsenseInTablesIsAnErrorAndStaysInBounds) {
  const Filled q(Array::full({1, 1, 8, 128}, 0), bf16, device()),
      pages(Array::full({3, 16, 2, 128}, 1), bf16, device());
  auto decode = [&](const std::vector<int>& table, int length) {
    return Array(ops::attention_decode(q.tensor(), pages.tensor(), pages.tensor(),
                                       Tensor::from(std::vector{length}, {1}, device()),
                                       {.page_table = Tensor::from(table, {1, 3}, device()), .splits = 1})
                     .out);
  };
  for (int page : {3, -2, INT32_MAX})
    EXPECT_THAT(error_of([&] { decode({2, 0, page}, 33); }), HasSubstr("a page number is outside the cache"));
  for (int length : {49, -5, INT32_MAX})
    EXPECT_THAT(error_of([&] { decode({2, 0, 1}, length); }), HasSubstr("a length is negative, or beyond the cache"));
  // Page -1 is zeros, and entries past the length may hold anything.
  EXPECT_TRUE(matches(decode({2, -1, INT32_MAX}, 32), Array::full(q.tensor().shape(), 0.5)));
}

TEST_P(Decode, MergedPartsAreTheWhole) {
  const Array q = Array::noise({9, 3, 32}, f32, 1), k = Array::noise({50, 3, 32}, f32, 2);
  const Attended want = reference_attention(q, k, k, q, {});
  const Tensor queries = upload(q, f32, device()), keys = upload(k, f32, device());
  auto part = [&](int begin, int end) {
    return ops::attention(queries, keys, keys,
                          {.scale = 1,
                           .q_starts = Tensor::from(std::vector{0, 9}, {2}, device()),
                           .k_starts = Tensor::from(std::vector{begin, end}, {2}, device())});
  };
  const ops::AttentionResult none = part(7, 7), whole = ops::merge_attention({none, part(0, 20), part(20, 50)});
  EXPECT_TRUE(matches(Array(whole.out), want.out, {.absolute = 2e-6}));
  EXPECT_TRUE(matches(Array(whole.lse), want.lse, {.absolute = 4e-6}));
  const ops::AttentionResult nothing = ops::merge_attention({none, none});
  EXPECT_TRUE(matches(Array(nothing.out), Array::full(q.shape, 0)));
  EXPECT_TRUE(matches(Array(nothing.lse), Array::full({3, 9}, -inf)));
}

TEST_P(Decode, AMergeMayOverwriteItsParts) {
  // The result is the first part, which programs of several columns read, or straddles two parts.
  for (int shift : {0, 1}) {
    const Tensor outs = upload(Array::noise({3, 4, 2, 128}, f32, 1), f32, device()),
                 lses = upload(Array::noise({3, 2, 4}, f32, 2), f32, device());
    const ops::AttentionResult want = ops::merge_attention(outs, lses);
    const ops::AttentionResult got = ops::merge_attention(outs, lses,
                                                          {.out = outs.reshape({12, 2, 128}).slice(0, shift, shift + 4),
                                                           .lse = lses.reshape({6, 4}).slice(0, shift, shift + 2)});
    EXPECT_TRUE(matches(Array(got.out), Array(want.out)));
    EXPECT_TRUE(matches(Array(got.lse), Array(want.lse)));
  }
}

TEST_P(Decode, ErrorsNameTheValues) {
  auto make = [&](const Shape& shape, DType dtype = f16) { return Tensor::empty(shape, dtype, device()); };
  const Tensor q = make({2, 1, 4, 64}), pages = make({9, 16, 2, 64}), lengths = make({2}, i32),
               lse = make({2, 4, 1}, f32);
  EXPECT_THAT(error_of([&] { ops::attention_decode(q, pages, pages, lengths); }), HasSubstr("needs a page_table"));
  EXPECT_THAT(error_of([&] { ops::attention_decode(q, pages, pages, make({3}, i32)); }), HasSubstr("i32[3]"));
  EXPECT_THAT(error_of([&] { ops::attention_decode(q, pages, pages, lengths, {.page_table = make({5, 3}, i32)}); }),
              HasSubstr("i32[5, 3]"));
  EXPECT_THAT(error_of([&] { ops::merge_attention({}); }), HasSubstr("merge_attention: there is no part"));
  EXPECT_THAT(error_of([&] { ops::merge_attention({{q, lse}, {pages, lse}}); }), HasSubstr("[9, 16, 2, 64]"));
  EXPECT_THAT(error_of([&] { ops::merge_attention({{q, make({2, 1, 4}, f32)}}); }), HasSubstr("f32[2, 4, 1]"));
}

}  // namespace
}  // namespace inlay::test

// A cache under a budget gives what attention to all its keys gives.
#include <gmock/gmock.h>
#include <inlay/ops.h>

#include "support/array.h"
#include "support/device_test.h"

namespace inlay::test {
namespace {

using ops::HostKeys;
using ::testing::HasSubstr;

class KvCache : public DeviceTest {
 protected:
  Tensor noise(const Shape& shape, DType dtype, int seed) const {
    static const Kernel fill("noise", [](View x, Tile seed) {
      const Tile first = program_id(0) * 1024;
      x.store({first}, normal(seed, first + arange(1024)));
    });
    Tensor tensor = Tensor::empty(shape, dtype, device());
    fill({.grid = {cdiv(tensor.elements(), 1024)}}, tensor.reshape({-1}), seed);
    return tensor;
  }

  ops::KvCacheOptions small(DType dtype, int64_t budget) const {
    return {.batch = 2,
            .capacity = 400,
            .heads = 2,
            .size = 32,
            .dtype = dtype,
            .budget = budget,
            .stream = Stream::create(device())};
  }

  void expect_like_attention(DType dtype, int64_t budget, const ops::KvAttentionOptions& options,
                             std::initializer_list<int> steps) const {
    ops::KvCache cache(small(dtype, budget));
    const Tensor q = noise({2, 400, 4, 32}, dtype, 1), k = noise({2, 400, 2, 32}, dtype, 2),
                 v = noise(k.shape(), dtype, 3);
    for (int count : steps) {
      const int64_t begin = cache.length(), end = begin + count;
      cache.append(k.slice(1, begin, end), v.slice(1, begin, end));
      const auto got = cache.attend(q.slice(1, begin, end), options);
      const auto want = ops::attention(q.slice(1, begin, end), k.slice(1, 0, end), v.slice(1, 0, end),
                                       {.causal = options.causal, .scale = options.scale, .softcap = options.softcap});
      EXPECT_TRUE(matches(Array(got.out), Array(want.out), {.absolute = dtype == f32 ? 1e-5 : 3e-3})) << end;
      EXPECT_TRUE(matches(Array(got.lse), Array(want.lse), {.absolute = 1e-4})) << end;
    }
  }
};
INLAY_ON_EACH_DEVICE(KvCache);

TEST_P(KvCache, PrefillsAndDecodesAcrossTheSplit) {
  EXPECT_EQ(ops::KvCache(small(f16, 128 << 10)).device_capacity(), 144);
  expect_like_attention(f16, 128 << 10, {}, {100, 42, 1, 3, 1, 0, 200, 1, 52});
  expect_like_attention(f16, 128 << 10, {}, {400});
}

TEST_P(KvCache, EitherWayTakesEveryOption) {
  for (HostKeys way : {HostKeys::on_cpu, HostKeys::streamed})
    expect_like_attention(f32, 256 << 10, {.causal = false, .scale = 0.3, .softcap = 2, .host_keys = way}, {290, 2});
}

TEST_P(KvCache, KeepsAllThatFitsAndMayKeepNothing) {
  EXPECT_EQ(ops::KvCache(small(f16, 220 << 10)).device_capacity(), 400);
  expect_like_attention(f16, 220 << 10, {}, {399, 1});

  ops::KvCache cache({.batch = 600,
                      .capacity = 2,
                      .heads = 1,
                      .size = 32,
                      .dtype = f16,
                      .budget = 128 << 10,
                      .stream = Stream::default_of(device())});
  EXPECT_EQ(cache.device_capacity(), 0);
  const Tensor x = noise({600, 1, 1, 32}, f16, 1);
  cache.append(x, x);
  for (HostKeys way : {HostKeys::on_cpu, HostKeys::streamed})
    EXPECT_TRUE(matches(Array(cache.attend(x, {.host_keys = way}).out), Array(x)));
}

TEST_P(KvCache, TruncatedKeysAreForgotten) {
  ops::KvCache cache(small(f16, 128 << 10));
  const Tensor x = noise({2, 300, 2, 32}, f16, 1), poison = Tensor::full({2, 100, 2, 32}, NAN, f16, device());
  cache.append(x, x);
  const Array before(cache.attend(x.slice(1, 299, 300)).out);
  cache.append(poison, poison);
  EXPECT_TRUE(matches(Array(cache.attend(x.slice(1, 299, 300), {.length = 300}).out), before));
  cache.truncate(300);
  EXPECT_TRUE(matches(Array(cache.attend(x.slice(1, 299, 300)).out), before));
  cache.truncate(0);
  EXPECT_TRUE(matches(Array(cache.attend(x.slice(1, 0, 1)).out), Array::full({2, 1, 2, 32}, 0)));
}

TEST_P(KvCache, RefusesWhatDoesNotFitAndLosesNothing) {
  for (int64_t budget : {-1, 0, (128 << 10) - 1})
    EXPECT_THAT(error_of([&] { ops::KvCache{small(f16, budget)}; }),
                HasSubstr("no room to stream a block of 64 keys, which takes 131072"));
  EXPECT_THAT(error_of([&] { ops::KvCache{small(i32, 1 << 20)}; }), HasSubstr("dtype must be"));
  EXPECT_THAT(error_of([] { ops::KvCache({.budget = 1 << 20}); }), HasSubstr("heads must be in"));

  ops::KvCache cache(small(f16, 128 << 10));
  const Tensor x = noise({2, 300, 2, 32}, f16, 1);
  cache.append(x, x);
  EXPECT_THAT(error_of([&] { cache.append(x, x); }), HasSubstr("300 keys after 300 exceed the capacity of 400"));
  EXPECT_THAT(error_of([&] { cache.append(x.slice(1, 0, 2), x.slice(1, 0, 1)); }),
              HasSubstr("must be f16[2, 2, 2, 32]"));
  EXPECT_THAT(error_of([&] { cache.attend(x.slice(2, 0, 1)); }), HasSubstr("must divide"));
  EXPECT_THAT(error_of([&] { cache.attend(x, {.length = 301}); }), HasSubstr("length must be in"));
  EXPECT_THAT(error_of([&] { cache.truncate(301); }), HasSubstr("length must be in"));
  EXPECT_EQ(cache.length(), 300);
}

// With `INLAY_TEST_LARGE`, 256K tokens under 256 MB.
TEST_P(KvCache, StaysWithinItsBudget) {
  const bool is_large = std::getenv("INLAY_TEST_LARGE") && !device().is_cpu();
  const int64_t length = is_large ? 1 << 18 : 320, heads = is_large ? 8 : 4, size = is_large ? 128 : 32;
  const int64_t budget = is_large ? 256'000'000 : 128 << 10;
  const Tensor q = noise({1, length, 4 * heads, size}, bf16, 1), k = noise({1, length, heads, size}, bf16, 2);
  const Tensor v = noise(k.shape(), bf16, 3), want = ops::attention(q, k, v, {.causal = true}).out;
  const Tensor got = Tensor::full(q.shape(), NAN, bf16, device()),
               lse = Tensor::empty({1, 4 * heads, length}, f32, device());
  device().synchronize();
  device().release_memory();
  const int64_t before = device().memory_use().held;
  {
    ops::KvCache cache(
        {.capacity = length, .heads = heads, .size = size, .budget = budget, .stream = Stream::default_of(device())});
    EXPECT_LT(cache.device_capacity(), length / 2);
    for (const int64_t end : {length - 2, length - 1, length}) {
      const int64_t begin = cache.length();
      cache.append(k.slice(1, begin, end), v.slice(1, begin, end));
      cache.attend(q.slice(1, begin, end), {.out = got.slice(1, begin, end), .lse = lse.slice(2, begin, end)});
    }
  }
  const int64_t taken = device().memory_use().peak - before;
  EXPECT_LE(taken, budget);
  EXPECT_GT(taken, budget / 2);

  // Both have rounded their weights and their results to 8 bits.
  const Kernel compare("compare", [](View a, View b) {
    const Tile x = a.load({program_id(0), 0}, {4, 128}).to(f32), y = b.load({program_id(0), 0}, {4, 128}).to(f32);
    check(((x - y) * (x - y)).sum(1) <= (y * y).sum(1) * 0x1p-14F, "a row differs");
  });
  compare({.grid = {q.elements() / size}}, got.reshape({-1, size}), want.reshape({-1, size}));
  EXPECT_NO_THROW(device().synchronize());
}

}  // namespace
}  // namespace inlay::test

// Seeds on the device, and the dropout of attention and of the norms in CUDA graphs.
#include <gmock/gmock.h>
#include <inlay/ops.h>

#include <set>

#include "support/array.h"
#include "support/device_test.h"
#include "support/graph.h"

namespace inlay::test {
namespace {

using ::testing::HasSubstr;

using Seeds = DeviceTest;
INLAY_ON_EACH_DEVICE(Seeds);

/// What dropout makes of ones, and their gradient. Both are the mask, doubled.
using Masks = std::pair<Tensor, Tensor>;
using Dropout = Masks (*)(const Tensor& ones, uint64_t seed, const std::optional<Tensor>& device_seed, const Stream&);

Masks by_a_norm(const Tensor& ones, uint64_t seed, const std::optional<Tensor>& device_seed, const Stream& stream) {
  const ops::NormOptions options = {
      .dropout = 0.5, .seed = seed, .device_seed = device_seed, .grad_sum = ones, .stream = stream};
  const ops::NormResult y = ops::rms_norm(ones, {}, options);
  return {y.sum,
          ops::rms_norm_backward(Tensor::zeros(ones.shape(), f32, ones.device(), stream), ones, {}, y, options).dx};
}

Masks by_attention(const Tensor& ones, uint64_t seed, const std::optional<Tensor>& device_seed, const Stream& stream) {
  const ops::AttentionOptions options = {
      .window = {0, 0}, .dropout = 0.5, .seed = seed, .device_seed = device_seed, .stream = stream};
  const ops::AttentionResult y = ops::attention(ones, ones, ones, options);
  return {y.out, ops::attention_backward(ones, ones, ones, ones, y, options).dv};
}

TEST_P(Seeds, ADrawDependsOnTheSeedAndTheOffset) {
  auto draw = [](const Tensor& generator) { return ops::draw_seed(generator).to_vector<int64_t>()[0]; };
  auto make = [](int64_t seed, int64_t offset, Device on) { return Tensor::from(std::vector{seed, offset}, {2}, on); };
  const Tensor generator = make(7, 0, device());
  const int64_t first = draw(generator), second = draw(generator);
  EXPECT_THAT(generator.to_vector<int64_t>(), ::testing::ElementsAre(7, 2));
  EXPECT_EQ(second, draw(make(7, 1, Device::cpu())));
  EXPECT_EQ(std::set({first, second, draw(make(8, 0, device()))}).size(), 3);
  EXPECT_EQ(error_of([&] { ops::draw_seed(generator.slice(0, 0, 1)); }),
            "draw_seed: generator, i64[1], must be i64[2]");
  EXPECT_THAT(error_of([&] { ops::draw_seed(generator, {.out = generator.select(0, 1)}); }), HasSubstr("overlaps"));
}

TEST_P(Seeds, TheDevicesSeedIsAddedToTheHosts) {
  const Tensor ones = Tensor::full({1, 48, 1, 32}, 1, f32, device());
  for (const Dropout drop : {by_a_norm, by_attention}) {
    const Array want(drop(ones, 12, std::nullopt, {}).first);
    const auto [forward, backward] = drop(ones, 5, Tensor::full({}, 7, i64, device()), {});
    EXPECT_TRUE(matches(Array(forward), want));
    EXPECT_TRUE(matches(Array(backward), want, {.absolute = 1e-5}));
    EXPECT_THAT(error_of([&] { drop(ones, 0, Tensor::zeros({2}, i64, device()), {}); }), HasSubstr("must be one i64"));
  }
}

TEST_P(Seeds, EachReplayOfAGraphDropsOtherElements) {
  if (!device().name().starts_with("cuda")) GTEST_SKIP() << "this is about CUDA";
  const Tensor ones = Tensor::full({1, 48, 1, 32}, 1, f32, device()), generator = Tensor::zeros({2}, i64, device());
  const Stream stream = Stream::create(device());
  device().synchronize();
  for (const Dropout drop : {by_a_norm, by_attention}) {
    Masks masks;
    const Graph graph(stream.native(), [&] {
      masks = drop(ones, 0, ops::draw_seed(generator, {.stream = stream}), stream);
      EXPECT_THAT(error_of([&] { drop(ones, 5, std::nullopt, stream); }), HasSubstr("at each replay"));
    });
    std::set<std::vector<double>> seen;
    for (int replay = 0; replay < 3; ++replay) {
      graph.replay();
      const Array forward(masks.first);
      EXPECT_TRUE(matches(Array(masks.second), forward, {.absolute = 1e-5}));
      EXPECT_TRUE(seen.insert(forward.values).second);
    }
  }
}

TEST(NormDropout, KeepsToProbabilitiesBeyondSixteenBits) {
  const Tensor ones = Tensor::full({2048}, 1, f32, Device::cpu()).broadcast({4096, 2048});
  auto dropped = [&](double dropout) {
    return std::ranges::count(ops::rms_norm(ones, {}, {.dropout = dropout}).sum.to_vector<float>(), 0.0F);
  };
  // 32 elements of 2^23, with a standard deviation below 6. The nearest multiples of 2^-16 would give 0 and 128.
  EXPECT_NEAR(dropped(0x1p-18), 32, 20);
  EXPECT_NEAR(ones.elements() - dropped(1 - 0x1p-18), 32, 20);
}

}  // namespace
}  // namespace inlay::test

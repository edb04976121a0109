// Making, viewing, copying and converting tensors.
#include <gmock/gmock.h>

#include <cmath>
#include <numeric>
#include <random>

#include "support/device_test.h"
#include "support/guarded.h"

namespace inlay::test {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::NanSensitiveDoubleEq;
using ::testing::Pointwise;

Tensor counting(const Shape& shape, Device device = Device::cpu()) {
  std::vector<int> values(shape.elements());
  std::iota(values.begin(), values.end(), 0);
  return Tensor::from(values, shape, device);
}

// Where each element lies, which for a view of `counting` is also its value.
std::vector<int> offsets(const Tensor& view, const Tensor& base) {
  std::vector<int> all(view.elements(), static_cast<int*>(view.data()) - static_cast<int*>(base.data()));
  for (size_t i = 0; i < all.size(); ++i) {
    int64_t rest = i;
    for (int axis = view.rank() - 1; axis >= 0; rest /= view.shape()[axis--]) {
      all[i] += rest % view.shape()[axis] * view.strides()[axis];
    }
  }
  return all;
}

double rounded(double value, DType dtype) {
  return Tensor::full({}, value, dtype, Device::cpu()).to_vector<double>()[0];
}

TEST(TensorViews, ShareStorage) {
  const Tensor x = counting({2, 3, 4});
  EXPECT_THAT(offsets(x.select(0, 1).slice(-1, 1, 3), x), ElementsAre(13, 14, 17, 18, 21, 22));
  EXPECT_THAT(offsets(x.slice(2, 0, 1).transposed(0, -2), x), ElementsAre(0, 12, 4, 16, 8, 20));
  EXPECT_THAT(offsets(x.select(2, 1).slice(1, 2, 3).broadcast({1, 2, 2}), x), ElementsAre(9, 9, 21, 21));
  EXPECT_EQ(x.reshape({-1, 8}).shape(), Shape({3, 8}));
  EXPECT_EQ(x.slice(1, 3, 3).reshape({0, 5}).shape(), Shape({0, 5}));
}

TEST(TensorViews, ReshapeKeepsTheOrderOfStridedElements) {
  const Tensor x = counting({4, 6, 10}), part = x.slice(2, 1, 9);
  for (const Shape& shape : {Shape{24, 8}, {2, 12, 2, 4}, {1, 3, 8, 1, 8, 1}, {8, 3, 8}}) {
    EXPECT_EQ(offsets(part.reshape(shape), x), offsets(part, x)) << to_string(shape);
  }
  for (const Shape& shape : {Shape{192}, {4, 48}, {12, 16}, {32, 6}}) {
    EXPECT_THAT(error_of([&] { part.reshape(shape); }), HasSubstr("call contiguous() first"));
  }
}

TEST(TensorViews, MistakesNameTheValues) {
  const Tensor x = counting({2, 3});
  const Device cpu = Device::cpu();
  EXPECT_EQ(error_of([&] { x.slice(1, 2, 4); }), "slice of i32[2, 3]: [2, 4) is not a range within axis 1");
  EXPECT_EQ(error_of([&] { x.select(0, 2); }), "select of i32[2, 3]: index 2 is outside axis 0");
  EXPECT_EQ(error_of([&] { x.transposed(0, 2); }), "transposed of i32[2, 3]: there is no axis 2");
  EXPECT_THAT(error_of([&] { x.permuted({1, 1}); }), HasSubstr("each axis once"));
  EXPECT_THAT(error_of([&] { x.reshape({4, -1}); }), HasSubstr("another number of elements"));
  EXPECT_THAT(error_of([&] { x.broadcast({4, 3}); }), HasSubstr("does not stretch to [4, 3]"));
  EXPECT_THAT(error_of([&] { x.bitcast(f16); }), HasSubstr("another size"));
  EXPECT_THAT(error_of([&] { x.fill(int64_t{1} << 31); }), HasSubstr("2147483648 does not fit in i32"));
  EXPECT_THAT(error_of([&] { Tensor::empty({-1}, f32, cpu); }), HasSubstr("from 0 to 2^48"));
  EXPECT_THAT(error_of([&] { Tensor::empty({0, Tensor::max_extent + 1}, u8, cpu); }), HasSubstr("from 0 to 2^48"));
  EXPECT_THAT(error_of([&] { Tensor::empty({1LL << 40, 1LL << 40}, u8, cpu); }), HasSubstr("more than 2^62 bytes"));
  EXPECT_THAT(error_of([&] { Tensor::from(std::vector{1, 2}, {3}, cpu); }), HasSubstr("2 values"));
  EXPECT_THAT(error_of([&] { Tensor::borrow(nullptr, {1}, {1}, f32, cpu); }), HasSubstr("null"));
  EXPECT_THAT(error_of([&] { Tensor::borrow(x.data(), {1}, {}, f32, cpu); }), HasSubstr("needs a stride"));
  EXPECT_THAT(error_of([&] { Tensor::borrow(x.data(), {2}, {INT64_MIN}, f32, cpu); }), HasSubstr("reach over"));
  EXPECT_THAT(error_of([&] { Tensor().to_vector<float>(); }), HasSubstr("before one was assigned"));
}

TEST(HostConversions, RoundToNearestEvenOnceAndSaturate) {
  EXPECT_EQ(rounded(2049, f16), 2048);
  EXPECT_EQ(rounded(2051, f16), 2052);
  EXPECT_EQ(rounded(2049 + 1e-9, f16), 2050);
  EXPECT_EQ(rounded(65519, f16), 65504);
  EXPECT_EQ(rounded(65520, f16), inf);
  EXPECT_EQ(rounded(0x1.8p-24, f16), 0x1p-23);
  EXPECT_EQ(rounded(0x1p-25, f16), 0);
  EXPECT_EQ(rounded(257, bf16), 256);
  EXPECT_EQ(rounded(1e9, f8e4m3), 448);
  EXPECT_EQ(rounded(0x1p-9, f8e4m3), 0x1p-9);
  EXPECT_EQ(rounded(-1e9, f8e5m2), -57344);
  EXPECT_EQ(rounded(-inf, f8e5m2), -inf);
  EXPECT_EQ(rounded(inf, f8e4m3), 448);
  EXPECT_TRUE(std::isnan(rounded(NAN, f8e4m3)));
  EXPECT_TRUE(std::signbit(rounded(-0.0, bf16)));
  EXPECT_EQ(rounded(-2.9, i8), -2);
  EXPECT_EQ(rounded(300, u8), 255);
  EXPECT_EQ(rounded(NAN, i32), 0);
  EXPECT_EQ(rounded(0.5, boolean), 1);
}

using Tensors = DeviceTest;
INLAY_ON_EACH_DEVICE(Tensors);

TEST_P(Tensors, FillsEveryDtypeAndNothingAround) {
  for (DType dtype : all_dtypes) {
    const Guarded x({37}, {1}, dtype, device(), 1);
    x.tensor().fill(3);
    EXPECT_THAT(x.values(), Each(dtype == boolean ? 1 : 3)) << to_string(dtype);
  }
  EXPECT_THAT(Tensor::full({2}, UINT64_MAX - 1, u64, device()).to_vector<uint64_t>(), Each(UINT64_MAX - 1));
  EXPECT_THAT(Tensor::from(std::vector{true, false}, {2}, device()).to_vector<bool>(), ElementsAre(true, false));
}

TEST_P(Tensors, MayBeEmptyOrOfRankZero) {
  EXPECT_TRUE(Tensor::zeros({3, 0}, f32, device()).transposed(0, 1).to(bf16).to_vector<float>().empty());
  EXPECT_THAT(Tensor::full({}, 2.5, f32, device()).to(i32).to_vector<int>(), ElementsAre(2));
}

TEST_P(Tensors, CopiesViewsOfEveryRank) {
  std::mt19937 random(1);
  for (const Shape& shape : {Shape{2100}, {37, 70}, {3, 1100}, {5, 4, 35}, {3, 4, 3, 4, 3}, {3, 2, 2, 3, 2, 2, 2, 3}}) {
    const Tensor base = counting(shape, device());
    std::vector<int> order(shape.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, random);
    const Tensor view = base.slice(-1, 1, shape[-1]).permuted(order);
    EXPECT_EQ(view.to_vector<int>(), offsets(view, base)) << to_string(shape);
  }
}

TEST_P(Tensors, CopiesBetweenZeroAndNegativeStrides) {
  const Guarded y({2, 3}, {-9, 2}, i32, device());
  y.tensor().copy_from(counting({3}));
  EXPECT_THAT(y.values<int>(), ElementsAre(0, 1, 2, 0, 1, 2));
  y.tensor().select(0, 1).fill(7);
  EXPECT_THAT(y.tensor().to(Device::cpu()).to_vector<int>(), ElementsAre(0, 1, 2, 7, 7, 7));
}

TEST_P(Tensors, OverlappingCopyReadsBeforeItWrites) {
  const Tensor x = counting({2, 2}, device()), y = counting({5}, device());
  x.copy_from(x.transposed(0, 1));
  y.slice(0, 1, 5).copy_from(y.slice(0, 0, 4));
  EXPECT_THAT(x.to_vector<int>(), ElementsAre(0, 2, 1, 3));
  EXPECT_THAT(y.to_vector<int>(), ElementsAre(0, 0, 1, 2, 3));
}

TEST_P(Tensors, ElementsThatShareAnAddressCanBeFilledAndNotCopiedTo) {
  const Tensor row = counting({3}, device()), repeated = row.broadcast({2, 3});
  EXPECT_THAT(error_of([&] { repeated.copy_from(counting({2, 3}, device())); }),
              HasSubstr("elements of the destination overlap"));
  repeated.fill(4);
  EXPECT_THAT(row.to_vector<int>(), Each(4));
}

TEST_P(Tensors, InfinityStaysInfiniteInF8e5m2AndFiniteValuesSaturate) {
  const Kernel narrow("narrow", [](View x, View out) {
    out.store({0}, x.load({0}, {4}));
    out.store({4}, -inf);
    out.store({5}, full({1}, inf));
    out.store({6}, full({1}, -1e9));
    out.store({7}, 1e300);
  });
  const Tensor out = Tensor::empty({8}, f8e5m2, device());
  narrow({.grid = {1}}, Tensor::from(std::vector{inf, -inf, 3e38f, 61440.0f}, {4}, device()), out);
  EXPECT_THAT(out.to_vector<float>(), ElementsAre(inf, -inf, 57344, 57344, -inf, inf, -57344, 57344));
}

TEST_P(Tensors, DeviceAndHostConvertAlike) {
  const std::vector<float> values = {0,    1,     -1,    0.3f,  2.5f,  -7.7f, 127.5f, 257,
                                     2049, 65520, -3e9f, 1e-7f, 1e30f, NAN,   inf,    -inf};
  const Tensor x = Tensor::from(values, {values.size()}, device());
  for (DType dtype : all_dtypes) {
    std::vector<double> expected(values.size());
    std::ranges::transform(values, expected.begin(), [&](float value) { return rounded(value, dtype); });
    EXPECT_THAT(x.to(dtype).to_vector<double>(), Pointwise(NanSensitiveDoubleEq(), expected)) << to_string(dtype);
  }
}

TEST_P(Tensors, EveryHalfReadsAsTheDeviceWidensIt) {
  std::vector<int16_t> bits(65537);  // More than there are values, as in a real tensor.
  std::iota(bits.begin(), bits.end(), int16_t{0});
  const Tensor x = Tensor::from(bits, {bits.size()}, device()).bitcast(f16);
  EXPECT_THAT(x.to_vector<double>(), Pointwise(NanSensitiveDoubleEq(), x.to(f32).to_vector<double>()));
}

TEST_P(Tensors, PinnedMemoryIsTheHostsAndTheDevices) {
  const Stream stream = Stream::create(device());
  const int64_t held = device().memory_use().held;
  const Tensor pinned = Tensor::pinned({2, 2}, i32, device(), stream), host = pinned.on_host();
  EXPECT_EQ(device().memory_use().held, held);
  EXPECT_TRUE(host.device().is_cpu());
  host.copy_from(Tensor::from(std::vector{1, 2, 3, 4}, {2, 2}, Device::cpu()));

  const Tensor copy = pinned.clone(stream);
  EXPECT_GT(device().memory_use().held, held);
  pinned.copy_from(copy.transposed(0, 1), stream);
  stream.synchronize();
  EXPECT_EQ(host.to_vector<int>(), std::vector({1, 3, 2, 4}));
  if (!device().is_cpu()) {
    EXPECT_THAT(error_of([&] { copy.on_host(); }), HasSubstr("neither pinned nor managed"));
  }
}

TEST_P(Tensors, OutOfMemoryCanBeRecoveredFrom) {
  EXPECT_THAT(error_of([&] { Tensor::empty({1LL << 48}, f64, device()); }), HasSubstr("out of memory"));
  EXPECT_THAT(Tensor::full({2}, 1, f32, device()).to_vector<float>(), Each(1));
}

}  // namespace
}  // namespace inlay::test

// Prefix sums, packing, embeddings and pooling.
#include <gmock/gmock.h>
#include <inlay/ops.h>

#include <cmath>

#include "support/array.h"
#include "support/device_test.h"

namespace inlay::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class Packing : public DeviceTest {
 protected:
  Tensor tensor(const Shape& shape, const std::vector<double>& values, DType dtype = i64) const {
    return Filled(Array(shape, values), dtype, device()).tensor().clone();
  }
  Tensor tensor(const Array& array, DType dtype) const { return tensor(array.shape, array.values, dtype); }

  std::string failure_of(const std::function<void()>& work) const {
    return error_of([&] {
      work();
      device().synchronize();
    });
  }
};
INLAY_ON_EACH_DEVICE(Packing);

TEST_P(Packing, PrefixSumsOfAnyNumberOfLengths) {
  for (int64_t batch : {0, 1, 1300}) {
    const Array lengths = Array::whole({batch}, 0, 9, 1);
    std::vector<double> want = {0};
    for (double length : lengths.values) want.push_back(want.back() + length);
    EXPECT_EQ(ops::prefix_sums(tensor(lengths, i64)).to_vector<double>(), want);
  }
}

TEST_P(Packing, MasksMayHaveAnyPattern) {
  const Tensor mask = tensor({4, 4}, {1, 1, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 0, 0, 1}, boolean);
  const auto packing = ops::Packing::of_mask(mask);
  EXPECT_THAT(packing.starts.to_vector<int>(), ElementsAre(0, 2, 2, 5, 7));
  const Tensor packed = ops::pack(tensor(Array::counting({4, 4}), i64), packing);
  EXPECT_THAT(packed.to_vector<int>(), ElementsAre(1, 2, 10, 11, 12, 13, 16));
  EXPECT_THAT(ops::unpack(packed, packing).to_vector<int>(),
              ElementsAre(1, 2, 0, 0, 0, 0, 0, 0, 0, 10, 11, 12, 13, 0, 0, 16));
}

TEST_P(Packing, LongStridedRowsComeBackWithoutTheirPadding) {
  const Shape shape = {3, 600, 2, 5};
  const Array mask = Array::whole({3, 600}, 0, 1, 2), values = Array::noise(shape, f16, 3);
  auto masked = [&](double padding) {
    return Array(shape, [&](const Shape& at) { return mask[{at[0], at[1]}] != 0 ? values[at] : padding; });
  };
  const Filled padded(masked(NAN), f16, device(), {{10, 30, 5, 1}, 1}),
      out(masked(NAN), f16, device(), {{1, 3, 1800, 3600}});
  const auto packing = ops::Packing::of_mask(tensor(mask, f32));
  ops::unpack(ops::pack(padded.tensor(), packing), packing, {.out = out.tensor()});
  EXPECT_TRUE(matches(out, masked(0)));
}

TEST_P(Packing, RowsLeftOverAreZero) {
  const auto packing = ops::Packing::of_lengths(tensor({3}, {2, 0, 1}), 2, {.max_tokens = 5});
  EXPECT_THAT(packing.places.to_vector<int>(), ElementsAre(0, 1, 4, -1, -1));
  EXPECT_THAT(ops::pack(tensor(Array::counting({3, 2}), f32), packing).to_vector<int>(), ElementsAre(1, 2, 5, 0, 0));
}

TEST_P(Packing, BadValuesFailTheSynchronization) {
  EXPECT_THAT(failure_of([&] { ops::prefix_sums(tensor({2}, {1, -1})); }), HasSubstr("length is negative"));
  EXPECT_THAT(failure_of([&] { ops::prefix_sums(tensor({2}, {2e9, 2e9})); }), HasSubstr("more tokens than"));
  EXPECT_THAT(failure_of([&] { ops::Packing::of_lengths(tensor({1}, {3}), 2); }), HasSubstr("more than its places"));
  EXPECT_THAT(failure_of([&] { ops::Packing::of_mask(tensor({1, 2}, {0, -1e4}, f32)); }), HasSubstr("other values"));
  EXPECT_THAT(failure_of([&] { ops::Packing::of_mask(tensor({1, 2}, {1, 1}), {.max_tokens = 1}); }),
              HasSubstr("more tokens than"));
  EXPECT_THAT(failure_of([&] { ops::embed({{tensor({1, 1}, {1}, f32), tensor({1}, {1})}}); }),
              HasSubstr("outside its table"));
}

TEST_P(Packing, EmbeddingsAreSummedBeforeTheyAreRounded) {
  const Array words = Array::noise({9, 300}, bf16, 1), places = Array::noise({4, 300}, f32, 2);
  const Array ids = Array::whole({3, 7}, 0, 8, 3), positions = Array::whole({3, 7}, 0, 3, 4);
  const Array want({3, 7, 300}, [&](const Shape& at) {
    auto entry = [&](const Array& table, const Array& rows) {
      return table[{static_cast<int64_t>(rows[{at[0], at[1]}]), at[2]}];
    };
    return static_cast<double>(rounded(rounded(entry(words, ids) + entry(places, positions), f32), bf16));
  });
  const Tensor got =
      ops::embed({{tensor(words, bf16), tensor(ids, i64)}, {tensor(places, f32), tensor(positions, u8)}});
  EXPECT_TRUE(matches(Array(got), want));
}

TEST_P(Packing, PoolsEachSequenceByItself) {
  const std::vector<int64_t> starts = {0, 70, 70, 71, 75};
  Array rows = Array::noise({80, 100}, f16, 1).map([](double value) { return value / 2 - 0.5; });
  std::fill(rows.values.begin() + 7500, rows.values.end(), NAN);
  const Tensor packed = tensor(rows, f32), bounds = Tensor::from(starts, {5}, device()).to(i32);
  using enum ops::Pooling;
  for (ops::Pooling pooling : {mean, first, max, last, mean_sqrt_len, weighted_mean}) {
    const Array want({4, 100}, [&](const Shape& at) {
      const int64_t begin = starts[at[0]], end = starts[at[0] + 1];
      double sum = 0, weighted = 0, weights = 0, top = -inf;
      for (int64_t row = begin; row < end; ++row) {
        sum += rows[{row, at[1]}];
        weighted += static_cast<double>(row - begin + 1) * rows[{row, at[1]}];
        weights += static_cast<double>(row - begin + 1);
        top = std::max(top, rows[{row, at[1]}]);
      }
      if (begin == end || pooling == mean) return sum / std::max<double>(end - begin, 1);
      if (pooling == mean_sqrt_len) return sum / std::sqrt(end - begin);
      if (pooling == weighted_mean) return weighted / weights;
      return pooling == max ? top : rows[{pooling == first ? begin : end - 1, at[1]}];
    });
    EXPECT_TRUE(matches(Array(ops::pool(packed, bounds, {.pooling = pooling})), want, {1e-6}));
    const Array unit(want.shape, [&](const Shape& at) {
      double squares = 0;
      for (int64_t j = 0; j < 100; ++j) squares += std::pow(want[{at[0], j}], 2);
      return squares > 0 ? want[at] / std::sqrt(squares) : 0;
    });
    EXPECT_TRUE(matches(Array(ops::pool(packed, bounds, {.pooling = pooling, .normalize = true})), unit, {1e-6}));
  }
}

TEST_P(Packing, RefusesShapesThatDisagree) {
  const auto packing = ops::Packing::of_lengths(tensor({1}, {1}), 2);
  const Tensor three = tensor({1, 3}, {1, 2, 3}, f32);
  EXPECT_EQ(error_of([&] { ops::pack(three, packing); }), "pack: padded, f32[1, 3], must start with the axes [1, 2]");
  EXPECT_EQ(error_of([&] { ops::unpack(three, {}); }), "unpack: the packing was never assigned");
  EXPECT_EQ(error_of([&] { ops::embed({{three, three}}); }), "embed: ids 0, f32[1, 3], must be integers");
  EXPECT_EQ(error_of([&] { ops::Packing::of_lengths(packing.starts, -1); }),
            "Packing::of_lengths: a batch has from 0 to 2^31 - 1 places, not [2, -1]");
}

}  // namespace
}  // namespace inlay::test

// Results that overlap inputs, one another or themselves.
#include <inlay/footprint.h>
#include <inlay/ops.h>

#include <bitset>
#include <random>

#include "support/array.h"
#include "support/device_test.h"

namespace inlay::test {
namespace {

constexpr int arena_bytes = 4096;

/// A random view of an arena, with its bytes listed one by one.
struct Marked {
  Marked(std::mt19937& random, char* arena) {
    auto draw = [&](int low, int high) { return std::uniform_int_distribution(low, high)(random); };
    const DType dtype = std::array{u8, f16, f32}[draw(0, 2)];
    const int size = size_of(dtype), origin = arena_bytes / 2 + draw(-20, 20) * size;
    Shape shape, strides;
    std::vector<int> offsets = {origin};
    for (int rank = draw(0, 3); rank > 0; --rank) {
      const int extent = draw(draw(0, 20) == 0 ? 0 : 1, 5), stride = draw(-24, 24);
      shape.push_back(extent);
      strides.push_back(stride);
      std::vector<int> more;
      for (int offset : offsets) {
        for (int i = 0; i < extent; ++i) more.push_back(offset + i * stride * size);
      }
      offsets = more;
    }
    for (int offset : offsets) {
      repeats |= bytes[offset];
      for (int i = 0; i < size; ++i) bytes[offset + i] = true;
    }
    tensor = Tensor::borrow(arena + origin, shape, strides, dtype, Device::cpu());
  }

  Tensor tensor;
  std::bitset<arena_bytes> bytes;
  bool repeats = false;
};

TEST(Footprints, AgreeWithAListOfBytes) {
  alignas(4) static char arena[arena_bytes];
  std::mt19937 random(1);
  int overlapping = 0, interleaved = 0;
  for (int round = 0; round < 5000; ++round) {
    const Marked views[] = {{random, arena}, {random, arena}, {random, arena}};
    const Footprint all[] = {Footprint(views[0].tensor), Footprint(views[1].tensor), Footprint(views[2].tensor)};
    auto share = [&](size_t a, size_t b) {
      return a == b ? views[a].repeats : (views[a].bytes & views[b].bytes).any();
    };
    ASSERT_EQ(all[0].overlaps(all[1]), share(0, 1)) << round;
    ASSERT_EQ(all[0].overlaps_itself(), share(0, 0)) << round;
    const auto found = find_overlap(all, 1);
    ASSERT_EQ(found.has_value(), share(0, 0) || share(0, 1) || share(0, 2)) << round;
    ASSERT_TRUE(!found || (found->first == 0 && share(0, found->second))) << round;
    overlapping += share(0, 1);
    interleaved += !share(0, 1) && all[0].begin() < all[1].end() && all[1].begin() < all[0].end();
  }
  EXPECT_GT(overlapping, 500);
  EXPECT_GT(interleaved, 500);
}

TEST(Footprints, TellTheSlicesOfHugeTensorsApart) {
  alignas(4) static char first[4];
  constexpr int64_t rows = int64_t{1} << 30, columns = 20000;
  const Tensor matrix = Tensor::borrow(first, {rows, columns}, {columns, 1}, f32, Device::cpu());
  std::vector<Footprint> all;
  all.reserve(columns + 1);
  for (int column = 0; column < columns; ++column) all.emplace_back(matrix.select(1, column));
  EXPECT_FALSE(find_overlap(all, all.size()));
  all.emplace_back(matrix.slice(0, 5, rows).select(1, 77));
  EXPECT_EQ(find_overlap(all, all.size()), (std::pair<size_t, size_t>(77, columns)));

  const Tensor flat = matrix.reshape({-1});
  auto every = [&](int step, int offset) {
    return Footprint(flat.slice(0, 0, rows * step).reshape({-1, step}).select(1, offset));
  };
  EXPECT_FALSE(every(4, 0).overlaps(every(6, 1)));
  EXPECT_TRUE(every(4, 0).overlaps(every(6, 2)));
}

using Overlap = DeviceTest;
INLAY_ON_EACH_DEVICE(Overlap);

TEST_P(Overlap, LinearRefusesIt) {
  const Tensor rows = Tensor::zeros({9, 4}, f32, device()), first = rows.slice(0, 0, 8), last = rows.slice(0, 1, 9);
  const Tensor x = Tensor::zeros({8, 4}, f32, device()), weight = Tensor::zeros({4, 4}, f32, device());
  EXPECT_EQ(error_of([&] { ops::linear(first, weight, {}, {.out = last}); }), "linear: out overlaps x");
  EXPECT_EQ(error_of([&] { ops::linear(x, weight, {}, {.residual = x, .out = x}); }), "linear: out overlaps x");
  EXPECT_EQ(error_of([&] { ops::linear(x, rows.slice(0, 5, 9), {}, {.out = first}); }), "linear: out overlaps weight");
  EXPECT_EQ(error_of([&] { ops::linear(x, weight, rows.select(0, 3), {.out = last}); }), "linear: out overlaps bias");
  EXPECT_EQ(error_of([&] { ops::linear(x, weight, {}, {.residual = first, .out = last}); }),
            "linear: out overlaps residual without being the same tensor");
  EXPECT_EQ(error_of([&] {
              ops::linear(x, weight, {}, {.out = Tensor::borrow(rows.data(), {8, 4}, {3, 1}, f32, device())});
            }),
            "linear: out, f32[8, 4], overlaps itself with the strides [3, 1]");
}

TEST_P(Overlap, InterleavedViewsAreNone) {
  const Tensor both = Tensor::full({70, 2, 4}, 1, f32, device());
  ops::linear(both.select(1, 0), Tensor::full({4, 4}, 2, f32, device()), {}, {.out = both.select(1, 1)});
  EXPECT_TRUE(matches(Array(both.select(1, 0)), Array::full({70, 4}, 1)));
  EXPECT_TRUE(matches(Array(both.select(1, 1)), Array::full({70, 4}, 8)));
}

TEST_P(Overlap, TheOpsOnSequencesRefuseIt) {
  const Tensor numbers = Tensor::full({4}, 2, i32, device()), rows = Tensor::zeros({4, 8}, f32, device());
  const Tensor lengths = numbers.slice(0, 0, 2), padded = rows.reshape({2, 2, 8});
  const ops::Packing packing = ops::Packing::of_lengths(lengths, 2);
  EXPECT_EQ(error_of([&] { ops::prefix_sums(lengths, {.out = numbers.slice(0, 1, 4)}); }),
            "prefix_sums: out overlaps lengths");
  EXPECT_EQ(error_of([&] { ops::pack(padded, packing, {.out = rows}); }), "pack: out overlaps padded");
  EXPECT_EQ(error_of([&] { ops::unpack(numbers, packing, {.out = packing.rows}); }),
            "unpack: out overlaps the packing");
  EXPECT_EQ(error_of([&] { ops::pool(rows, packing.starts, {.out = rows.slice(0, 2, 4)}); }),
            "pool: out overlaps packed");
  std::vector<ops::Lookup> lookups(20, {Tensor::zeros({4, 8}, f32, device()), numbers});
  lookups.push_back({rows, numbers});
  EXPECT_EQ(error_of([&] { ops::embed(lookups, {.out = rows}); }), "embed: out overlaps table 20");
}

}  // namespace
}  // namespace inlay::test

// Every dtype to every other, at run time and folded. The reference is in `long double`, which holds them all.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>

#include "support/array.h"
#include "support/device_test.h"

namespace inlay::test {
namespace {

using Conversions = DeviceTest;
INLAY_ON_EACH_DEVICE(Conversions);

using Real = long double;

Real converted(Real value, DType from, DType to) {
  if (to == boolean) return value != 0;
  if (is_float(to)) return from == to ? value : rounded(value, to);
  const Real count = std::ldexp(1.0L, 8 * size_of(to)), lowest = is_unsigned(to) ? 0 : -count / 2;
  if (is_float(from)) return std::isnan(value) ? 0 : std::clamp(std::trunc(value), lowest, lowest + count - 1);
  const Real rest = std::fmod(value, count);
  return rest < lowest ? rest + count : rest >= lowest + count ? rest - count : rest;
}

/// Ties, numbers just off a tie that two roundings would get wrong, and the edges of every range.
std::vector<Real> hard_values(DType dtype) {
  std::vector<Real> sizes = {0,       0.4L,     1,          1.5L,     2.5L,        127,       128,       255,
                             256,     448,      464,        465,      32767,       57344,     61440,     65504,
                             65520,   0x1p-10L, 0x1.8p-17L, 0x1p-25L, 0x1.01p-25L, 0x1p-133L, 0x1p-149L, 0x1p31L,
                             0x1p32L, 0x1p63L,  0x1p64L,    0x1p128L, INFINITY,    NAN};
  for (int fraction_bits : {2, 3, 7, 10, 23}) {
    const Real tie = 1 + std::ldexp(1.0L, -fraction_bits - 1), odd_tie = 3 * tie - 2;
    sizes.insert(sizes.end(), {tie, odd_tie, tie + 0x1p-40L, odd_tie - 0x1p-40L});
  }
  for (int power : {25, 30, 39, 53, 62})
    sizes.insert(sizes.end(), {std::ldexp(1 + 0x1p-8L, power) + 1, std::ldexp(1 + 0x3p-8L, power) - 1});

  std::vector<Real> values;
  for (Real size : sizes) {
    for (Real value : {size, -size})
      values.push_back(dtype == f64 ? rounded(value, f64) : converted(value, f64, dtype));
  }
  if (!is_float(dtype)) std::ranges::replace(values, 0.0L, 0.0L);  // An integer has no -0.
  return values;
}

void expect_bits(const Guarded& out, const std::vector<Real>& values, DType from) {
  const DType to = out.tensor().dtype();
  const int size = size_of(to);
  const Tensor raw = Tensor::borrow(out.tensor().data(), {values.size() * size}, {1}, u8, out.tensor().device());
  const std::vector<uint8_t> bytes = raw.to_vector<uint8_t>();
  const std::vector<double> shown = out.values();
  for (size_t i = 0; i < values.size(); ++i) {
    const Real want = converted(values[i], from, to);
    const uint64_t bits = encode(want, to);
    if (std::isnan(want) ? std::isnan(shown[i]) : std::memcmp(&bytes[i * size], &bits, size) == 0) continue;
    ADD_FAILURE() << to_string(from) << " " << std::hexfloat << values[i] << " to " << to_string(to) << " is "
                  << shown[i] << ", not " << want;
    return;
  }
}

/// One output of each dtype.
class Outputs {
 public:
  Outputs(size_t count, Device device) {
    for (DType dtype : all_dtypes) {
      guarded_.push_back(std::make_unique<Guarded>(Shape{count}, dtype, device));
      tensors.push_back(guarded_.back()->tensor());
    }
  }
  void expect(const std::vector<Real>& values, DType from) const {
    for (const auto& out : guarded_) expect_bits(*out, values, from);
  }

  std::vector<Tensor> tensors;

 private:
  std::vector<std::unique_ptr<Guarded>> guarded_;
};

void check_from(std::initializer_list<DType> dtypes, Device device) {
  const Kernel kernel("convert", [](View x, std::vector<View> outs) {
    const Tile tile = x.load({0}, {128});
    for (const View& out : outs) out.store({0}, tile);
  });
  for (DType from : dtypes) {
    const std::vector<Real> values = hard_values(from);
    std::vector<uint8_t> bytes(values.size() * size_of(from));
    for (size_t i = 0; i < values.size(); ++i) {
      const uint64_t bits = encode(values[i], from);
      std::memcpy(&bytes[i * size_of(from)], &bits, size_of(from));
    }
    const Outputs outs(values.size(), device);
    kernel({.grid = {1}}, Tensor::from_bytes(bytes.data(), bytes.size(), {values.size()}, from, device), outs.tensors);
    outs.expect(values, from);
  }
}

TEST_P(Conversions, FromNarrowIntegers) { check_from({boolean, i8, u8, i16}, device()); }
TEST_P(Conversions, FromWideIntegers) { check_from({i32, u32, i64, u64}, device()); }
TEST_P(Conversions, FromNarrowFloats) { check_from({f8e4m3, f8e5m2, f16, bf16}, device()); }
TEST_P(Conversions, FromWideFloats) { check_from({f32, f64}, device()); }

TEST_P(Conversions, ConstantsFollowTheSameRules) {
  const std::vector<Real> values = {-1.5, 500, -0x1p70, INFINITY, NAN};
  for (bool as_number : {true, false}) {
    const Kernel kernel("convert_constants", [&](std::vector<View> outs) {
      for (const View& out : outs) {
        for (size_t i = 0; i < values.size(); ++i) {
          const auto value = static_cast<double>(values[i]);
          out.store({i}, as_number ? Tile(value) : full({}, value));
        }
      }
    });
    const Outputs outs(values.size(), device());
    kernel({.grid = {1}}, outs.tensors);
    outs.expect(values, f32);
  }
}

TEST_P(Conversions, BitcastKeepsTheBits) {
  const Kernel kernel("bitcast", [](View x, View out) {
    const Tile v = x.load({0}, {3});
    const Tile results[] = {v.bitcast(u32),
                            v.to(f16).bitcast(i16),
                            v.to(bf16).bitcast(f16),
                            v.to(f8e4m3).bitcast(u8),
                            v.to(f8e5m2).bitcast(f8e4m3),
                            v.to(f64).bitcast(i64) >> 52,
                            (v.bitcast(i32) + (1 << 23)).bitcast(f32)};
    for (size_t row = 0; row < std::size(results); ++row) out.store({row, 0}, results[row]);
  });
  const Guarded out({7, 3}, f64, device());
  kernel({.grid = {1}}, Tensor::from(std::vector<float>{1, -2, 0.5}, {3}, device()), out.tensor());
  EXPECT_TRUE(
      matches(out, {{7, 3}, {0x3F800000, 0xC0000000, 0x3F000000, 0x3C00, -0x4000, 0x3800, 1.875, -2, 1.75, 0x38, 0xC0,
                             0x30,       1.5,        -2,         1,      1023,    -1024,  1022,  2,  -4,   1}}));
}

}  // namespace
}  // namespace inlay::test

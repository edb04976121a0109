// Every element goes through a `long double`, which holds each value of each dtype exactly, so it is rounded once.
#include "tensor/element.h"

#include <inlay/error.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <string>
#include <vector>

#include "support/threads.h"

namespace inlay::runtime {
namespace {

using Exact = long double;
static_assert(std::numeric_limits<Exact>::digits >= 64 && std::endian::native == std::endian::little);

/// A float narrower than `f32`. Magnitudes are its bits without the sign.
struct SmallFloat {
  int exponent_bits, fraction_bits;
  uint64_t largest, infinity;  // Magnitudes; `infinity` is 0 where there is none.
  bool saturates;              // Whether a finite value that is too large becomes the largest.

  static SmallFloat of(DType dtype) {
    if (dtype == f8e4m3) return {4, 3, 0x7E, 0, true};
    if (dtype == f8e5m2) return {5, 2, 0x7B, 0x7C, true};
    return dtype == f16 ? SmallFloat{5, 10, 0x7BFF, 0x7C00, false} : SmallFloat{8, 7, 0x7F7F, 0x7F80, false};
  }

  uint64_t sign() const { return uint64_t{1} << (exponent_bits + fraction_bits); }
  int least_exponent() const { return 2 - (1 << (exponent_bits - 1)); }

  Exact decode(uint64_t bits) const {
    const uint64_t magnitude = bits & (sign() - 1);
    const int binade = std::max(static_cast<int>(magnitude >> fraction_bits) - 1, 0);
    const uint64_t significand = magnitude - (uint64_t(binade) << fraction_bits);
    Exact value = std::ldexp(Exact(significand), least_exponent() + binade - fraction_bits);
    if (magnitude > largest) value = magnitude == infinity ? INFINITY : NAN;
    return bits & sign() ? -value : value;
  }

  uint64_t encode(Exact value) const {
    if (std::isnan(value)) return sign() - 1;
    if (std::isinf(value) && infinity != 0) return infinity | (value < 0 ? sign() : 0);
    uint64_t magnitude = largest + 1;
    if (std::isfinite(value)) {
      const int exponent = std::max(value == 0 ? least_exponent() : std::ilogb(value), least_exponent());
      const auto significand = uint64_t(std::nearbyint(std::ldexp(std::abs(value), fraction_bits - exponent)));
      magnitude =
          (uint64_t(exponent - least_exponent()) << fraction_bits) + significand;  // A carry raises the exponent.
    }
    if (magnitude > largest) magnitude = saturates ? largest : infinity;
    return magnitude | (std::signbit(value) ? sign() : 0);
  }
};

int unused_bits(DType dtype) { return 64 - 8 * size_of(dtype); }
Exact highest(DType dtype) { return Exact(UINT64_MAX >> (unused_bits(dtype) + (is_unsigned(dtype) ? 0 : 1))); }
Exact lowest(DType dtype) { return is_unsigned(dtype) ? 0 : -highest(dtype) - 1; }
uint64_t twos_complement(Exact whole) { return whole < 0 ? uint64_t(int64_t(whole)) : uint64_t(whole); }

Exact decode(uint64_t bits, DType dtype) {
  if (dtype == boolean) return bits != 0;
  if (dtype == f64) return std::bit_cast<double>(bits);
  if (dtype == f32) return std::bit_cast<float>(uint32_t(bits));
  if (is_float(dtype)) return SmallFloat::of(dtype).decode(bits);
  if (is_unsigned(dtype)) return Exact(bits);
  return Exact(int64_t(bits << unused_bits(dtype)) >> unused_bits(dtype));
}

// The result's high bytes mean nothing.
uint64_t convert(uint64_t bits, DType from, DType to) {
  const Exact value = decode(bits, from);
  if (to == boolean) return value != 0;
  if (to == f64) return std::bit_cast<uint64_t>(double(value));
  if (to == f32) return std::bit_cast<uint32_t>(float(value));
  if (is_float(to)) return SmallFloat::of(to).encode(value);
  if (!is_float(from)) return twos_complement(value);
  return std::isnan(value) ? 0 : twos_complement(std::trunc(std::clamp(value, lowest(to), highest(to))));
}

}  // namespace

uint64_t element_bits(Scalar value, DType dtype) {
  const DefaultFloatMode mode;
  if (is_integer(value.dtype) && is_integer(dtype)) {
    const Exact whole = decode(value.bits, value.dtype);
    if (whole < lowest(dtype) || whole > highest(dtype)) {
      const std::string text = whole < 0 ? std::to_string(int64_t(value.bits)) : std::to_string(value.bits);
      throw Error("fill: " + text + " does not fit in " + to_string(dtype));
    }
  }
  return convert(value.bits, value.dtype, dtype);
}

void convert_elements(void* to, DType to_dtype, const void* from, DType from_dtype, size_t count) {
  const DefaultFloatMode mode;
  const size_t to_size = size_of(to_dtype), from_size = size_of(from_dtype);

  // Where there are more elements than values, each value is converted only once.
  const size_t values = from_size <= 2 ? size_t{1} << (8 * from_size) : SIZE_MAX;
  std::vector<uint64_t> table(count > values ? values : 0);
  for (size_t bits = 0; bits < table.size(); ++bits) table[bits] = convert(bits, from_dtype, to_dtype);

  for (size_t i = 0; i < count; ++i) {
    uint64_t bits = 0;
    std::memcpy(&bits, static_cast<const char*>(from) + i * from_size, from_size);
    bits = table.empty() ? convert(bits, from_dtype, to_dtype) : table[bits];
    std::memcpy(static_cast<char*>(to) + i * to_size, &bits, to_size);
  }
}

}  // namespace inlay::runtime

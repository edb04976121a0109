#include "random/elements.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "support/array.h"

namespace inlay::fuzz {
namespace {

using Wide = __int128;

int bits_of(DType dtype) { return 8 * size_of(dtype); }
Wide lowest(DType dtype) { return is_unsigned(dtype) ? 0 : -(Wide{1} << (bits_of(dtype) - 1)); }
Wide highest(DType dtype) { return lowest(dtype) + (Wide{1} << bits_of(dtype)) - 1; }

Wide whole(Number x) { return x < 0 ? Wide{static_cast<int64_t>(x)} : Wide{static_cast<uint64_t>(x)}; }

Number wrapped(uint64_t bits, DType dtype) {
  const int unused = 64 - bits_of(dtype);
  if (dtype == boolean) return bits & 1;
  if (is_unsigned(dtype)) return bits << unused >> unused;
  return static_cast<int64_t>(bits << unused) >> unused;
}

/// Most elements are among these, which every float holds.
constexpr int small_limit = 8;
bool is_small(Number x) { return std::abs(x) <= small_limit && x == static_cast<int>(static_cast<double>(x)); }

Number rounded(Number x, DType dtype) {
  if (dtype == f32) return static_cast<float>(x);
  if (dtype == f64) return static_cast<double>(x);
  return is_small(x) ? x : test::rounded(x, dtype);
}

Number exactly(Number x, DType dtype) {
  if (!std::isnan(x) && rounded(x, dtype) != x) throw Unspecified("a sum or a product is rounded");
  return x;
}

Number float_binary(Op op, Number a, Number b, DType dtype) {
  const DType working = dtype == f64 ? f64 : f32;
  switch (op) {
    case Op::add: return rounded(exactly(a + b, working), dtype);
    case Op::subtract: return rounded(exactly(a - b, working), dtype);
    case Op::multiply: return exactly(a * b, dtype);
    default:
      if (b == 0) throw Unspecified("the sign of a zero shows");
      if (dtype == f64) return static_cast<double>(a) / static_cast<double>(b);
      return rounded(static_cast<float>(a) / static_cast<float>(b), dtype);
  }
}

Wide quotient(Op op, Wide a, Wide b, DType dtype) {
  if (b == 0 || a / b > highest(dtype)) throw Unspecified("a division gives some value");
  const bool is_inexact = a % b != 0, is_negative = (a < 0) != (b < 0);
  if (op == Op::floordiv) return a / b - (is_inexact && is_negative);
  if (op == Op::cdiv) return a / b + (is_inexact && !is_negative);
  return op == Op::divide ? a / b : a % b;
}

uint64_t integer_binary(Op op, Wide a, Wide b, DType dtype) {
  const int count = static_cast<int>(b & (bits_of(dtype) - 1));
  switch (op) {
    case Op::add: return a + b;
    case Op::subtract: return a - b;
    case Op::multiply: return static_cast<__uint128_t>(a) * b;
    case Op::mulhi: return static_cast<__uint128_t>(a) * b >> bits_of(dtype);
    case Op::shift_left: return a << count;
    case Op::shift_right: return a >> count;
    case Op::bit_and: return a & b;
    case Op::bit_or: return a | b;
    case Op::bit_xor: return a ^ b;
    default: return quotient(op, a, b, dtype);
  }
}

}  // namespace

Number converted(Number x, DType from, DType to) {
  if (from == to) return x;
  if (to == boolean) return x != 0;
  if (is_float(to)) return rounded(x, to);
  if (!is_float(from)) return wrapped(whole(x), to);
  return std::isnan(x) ? 0 : whole(std::clamp<Number>(x, lowest(to), highest(to)));
}

Number unary(Op op, Number x, DType from, DType to) {
  switch (op) {
    case Op::bitcast: return from_bits(whole(x), to);
    case Op::negate: return is_float(to) ? -x : wrapped(-whole(x), to);
    case Op::invert: return wrapped(~whole(x), to);
    case Op::abs: return is_float(to) ? std::abs(x) : wrapped(whole(std::abs(x)), to);
    case Op::floor: return std::floor(x);
    case Op::round: return std::round(x);
    case Op::sqrt: return to == f64 ? std::sqrt(static_cast<double>(x)) : rounded(std::sqrt(static_cast<float>(x)), to);
    case Op::isnan: return std::isnan(x);
    default: return converted(x, from, to);
  }
}

Number binary(Op op, Number a, Number b, DType dtype) {
  const bool has_nan = std::isnan(a) || std::isnan(b);
  switch (op) {
    case Op::min: return has_nan ? NAN : std::min(a, b);
    case Op::max: return has_nan ? NAN : std::max(a, b);
    case Op::fmin: return std::isnan(a) || b < a ? b : a;
    case Op::fmax: return std::isnan(a) || b > a ? b : a;
    case Op::equal: return a == b;
    case Op::not_equal: return a != b;
    case Op::less: return a < b;
    case Op::less_equal: return a <= b;
    case Op::greater: return a > b;
    case Op::greater_equal: return a >= b;
    default:
      if (is_float(dtype)) return float_binary(op, a, b, dtype);
      return wrapped(integer_binary(op, whole(a), whole(b), dtype), dtype);
  }
}

void require_exact_sum(const Numbers& terms, Number limit) {
  for (Number term : terms) {
    limit -= std::abs(term);
    if (!(limit >= 0) || term != static_cast<int64_t>(term)) throw Unspecified("the order of a sum shows");
  }
}

uint64_t to_bits(Number x, DType dtype) {
  if (!is_float(dtype)) return whole(x);
  if (dtype == f32) return std::bit_cast<uint32_t>(static_cast<float>(x));
  if (dtype == f64) return std::bit_cast<uint64_t>(static_cast<double>(x));
  if (x == 0 || !is_small(x)) return test::encode(x, dtype);
  thread_local std::array<std::array<uint64_t, 2 * small_limit + 1>, std::size(all_dtypes)> known = {};
  uint64_t& bits = known[static_cast<int>(dtype)][static_cast<int>(x) + small_limit];
  return bits != 0 ? bits : bits = test::encode(x, dtype);
}

Number from_bits(uint64_t bits, DType dtype) {
  if (dtype == boolean) return bits & 0xFF;
  if (!is_float(dtype)) return wrapped(bits, dtype);
  if (dtype == f64) return std::bit_cast<double>(bits);
  if (dtype == f32 || dtype == bf16)
    return std::bit_cast<float>(static_cast<uint32_t>(dtype == f32 ? bits : bits << 16));
  if (dtype == f8e5m2) return from_bits(bits << 8, f16);
  const int fraction_bits = dtype == f16 ? 10 : 3, exponent_bits = dtype == f16 ? 5 : 4, top = (1 << exponent_bits) - 1;
  const int fraction = bits & ((1 << fraction_bits) - 1), exponent = (bits >> fraction_bits) & top;
  Number size =
      std::ldexp(fraction + (exponent > 0 ? 1 << fraction_bits : 0), std::max(exponent, 1) - top / 2 - fraction_bits);
  if (exponent == top && (dtype == f16 || fraction == 7)) size = fraction == 0 ? INFINITY : NAN;
  return (bits >> (fraction_bits + exponent_bits)) & 1 ? -size : size;
}

}  // namespace inlay::fuzz

// The table of types, and conversions between doubles and the narrow float formats.
#include "types.h"

#include <algorithm>
#include <bit>
#include <cfenv>
#include <cmath>
#include <map>

namespace simulator {
namespace {

int bias(const Type& type) { return (1 << (type.bits - type.mantissa - 2)) - 1; }
uint64_t sign_bit(const Type& type) { return 1ULL << (type.bits - 1); }
uint64_t nan_pattern(const Type& type) { return sign_bit(type) - 1; }

/// e4m3 has no infinity: it spends all but one pattern of its top exponent on finite values.
uint64_t first_non_finite(const Type& type) {
  return type.mantissa == 3 ? nan_pattern(type) : nan_pattern(type) >> type.mantissa << type.mantissa;
}

double power_of_two(int exponent) { return std::bit_cast<double>(uint64_t(exponent + 1023) << 52); }

}  // namespace

std::optional<Type> Type::parse(std::string_view name) {
  static const auto& types =
      *new std::map<std::string_view, Type>{{"pred", {untyped, 1}},          {"b8", {untyped, 8}},
                                            {"b16", {untyped, 16}},          {"b32", {untyped, 32}},
                                            {"b64", {untyped, 64}},          {"u8", {unsigned_integer, 8}},
                                            {"u16", {unsigned_integer, 16}}, {"u32", {unsigned_integer, 32}},
                                            {"u64", {unsigned_integer, 64}}, {"s8", {signed_integer, 8}},
                                            {"s16", {signed_integer, 16}},   {"s32", {signed_integer, 32}},
                                            {"s64", {signed_integer, 64}},   {"e4m3", {floating, 8, 3}},
                                            {"e5m2", {floating, 8, 2}},      {"f16", {floating, 16, 10}},
                                            {"bf16", {floating, 16, 7}},     {"f32", {floating, 32, 23}},
                                            {"f64", {floating, 64, 52}},     {"tf32", {floating, 32, 23}}};
  const bool packed = name.ends_with("x2");
  const auto found = types.find(packed ? name.substr(0, name.size() - 2) : name);
  if (found == types.end()) return std::nullopt;
  Type type = found->second;
  type.elements = packed ? 2 : 1;
  return type;
}

double Type::decode(uint64_t pattern) const {
  if (bits == 64) return std::bit_cast<double>(pattern);
  if (bits - mantissa == 9) return std::bit_cast<float>(uint32_t(pattern << (32 - bits)));
  const uint64_t magnitude = pattern & nan_pattern(*this);
  if (magnitude == nan_pattern(*this) || magnitude > first_non_finite(*this)) return NAN;
  const int exponent = std::max<int>(magnitude >> mantissa, 1);
  const double significand = double(magnitude - (uint64_t(exponent - 1) << mantissa));
  const double value =
      magnitude == first_non_finite(*this) ? INFINITY : significand * power_of_two(exponent - bias(*this) - mantissa);
  return pattern & sign_bit(*this) ? -value : value;
}

uint64_t Type::encode(double value, bool saturate) const {
  if (bits == 64) return std::bit_cast<uint64_t>(value);
  if (std::isnan(value)) return nan_pattern(*this);
  if (bits == 32) return std::bit_cast<uint32_t>(float(value));
  const uint64_t sign = std::signbit(value) ? sign_bit(*this) : 0, limit = first_non_finite(*this);
  if (std::isinf(value)) return sign | (limit - saturate);
  const int exponent = std::clamp(std::ilogb(value), 1 - bias(*this), bias(*this) + 2);
  const double significand = std::abs(std::nearbyint(value * power_of_two(mantissa - exponent)));
  const double magnitude = significand + double(uint64_t(exponent + bias(*this) - 1) << mantissa);
  if (magnitude < double(limit)) return sign | uint64_t(magnitude);
  const int mode = std::fegetround();
  return sign | (limit - (saturate || mode == FE_TOWARDZERO || mode == (sign ? FE_UPWARD : FE_DOWNWARD)));
}

}  // namespace simulator

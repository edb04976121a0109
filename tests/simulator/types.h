// PTX's scalar types, and the values of their bit patterns.
//
// A register holds 64 bits for each lane. Bits above a value's width mean nothing: whoever reads it extends it.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace simulator {

struct Type {
  enum Kind { untyped, unsigned_integer, signed_integer, floating };

  Kind kind = untyped;
  int bits = 0;      ///< Of one element.
  int mantissa = 0;  ///< Stored bits of a float's significand.
  int elements = 1;  ///< 2 for packed types such as `f16x2`.

  static std::optional<Type> parse(std::string_view name);

  bool is_float() const { return kind == floating; }
  bool is_signed() const { return kind == signed_integer; }
  int bytes() const { return bits * elements / 8; }

  uint64_t truncate(uint64_t value) const { return value << (64 - bits) >> (64 - bits); }
  uint64_t extend(uint64_t value) const {
    return is_signed() ? uint64_t(int64_t(value << (64 - bits)) >> (64 - bits)) : truncate(value);
  }

  /// The float in the low bits of `pattern`.
  double decode(uint64_t pattern) const;

  /// Rounds in the host's current mode. With `saturate`, what is too large becomes the largest finite value.
  uint64_t encode(double value, bool saturate = false) const;
};

}  // namespace simulator

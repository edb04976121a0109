// What the language's operations give for single elements.
#pragma once

#include <cmath>
#include <stdexcept>

#include "random/program.h"

namespace inlay::fuzz {

/// The language allows more than one result, as when a product may be fused or a sum reordered and rounding would show.
struct Unspecified : std::runtime_error {
  using runtime_error::runtime_error;
};

/// A zero's sign and a NaN's bits do not count.
inline bool is_same(Number a, Number b) { return a == b || (std::isnan(a) && std::isnan(b)); }

Number converted(Number x, DType from, DType to);

/// Any operation from `copy` to `isnan`.
Number unary(Op op, Number x, DType from, DType to);

/// Any operation from `add` to `greater_equal`, on operands that are of `dtype` already.
Number binary(Op op, Number a, Number b, DType dtype);

/// Throws unless sums of such floats are exact in any order: they must be whole, with magnitudes that add up to at
/// most `limit`.
void require_exact_sum(const Numbers& terms, Number limit);

/// An element in memory, and back.
uint64_t to_bits(Number x, DType dtype);
Number from_bits(uint64_t bits, DType dtype);

}  // namespace inlay::fuzz

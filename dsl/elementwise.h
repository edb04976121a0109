// What elementwise operations share: operands of one shape, in the dtype that the work is done in.
#pragma once

#include "values.h"

namespace inlay::detail {

/// Asks for the hardware's approximation.
constexpr const char* approximate = " fastmath<afn>";

inline bool is_comparison(Binary op) { return op >= Binary::equal && op <= Binary::greater_equal; }

class Elementwise {
 public:
  /// For an operation whose result has `dtype`. Work on 16-bit floats is done in `f32`.
  Elementwise(const Values& inputs, DType dtype);

  /// Rounds the result back to `dtype`.
  Value finish(const Value& result) const;

  Values operands;

 private:
  DType dtype_;
  bool is_number_;
};

/// Applies an operation on floats to one operand. Integers give `f32`.
Value float_function(std::string_view op, const Value& x, std::string_view flags = "");

}  // namespace inlay::detail

// Checks of operands, and the one place where operations are recorded.
#include "values.h"

#include <bit>

#include "region.h"

namespace inlay::detail {

Value literal(Scalar number) {
  // A literal's bits are those of a `double` or of a 64-bit integer.
  if (number.dtype == f32) number = static_cast<double>(std::bit_cast<float>(static_cast<uint32_t>(number.bits)));
  if (number.dtype == u64 && number.bits <= INT64_MAX) number.dtype = i64;
  return {
      .kind = Kind::literal, .dtype = number.dtype == f64 ? f32 : number.dtype, .is_number = true, .literal = number};
}

Value emit_line(const Value& type, std::string line) {
  if (line.starts_with("tile.") && in_combiner()) check_may_nest();
  const Value result = recorder().define(type);
  line.insert(0, text(result, " = "));
  recorder().append(std::move(line));
  return result;
}

void emit_effect_line(std::string line) {
  if (in_combiner()) check_may_nest();
  recorder().append(std::move(line));
}

void check_usable(const Value& value) {
  switch (value.kind) {
    case Kind::literal: return;
    case Kind::unset:
      fail("a tile or view is unset; two branches together can set one, but a loop or one branch cannot");
    case Kind::escaped:
      fail("a tile or view made inside a loop or branch is used after it; make it before, and assign to it inside");
    case Kind::captured:
      fail("a combiner may use only its arguments and C++ numbers, not ", Shown{value}, " from outside");
    default:
      if (value.trace != recorder().serial) fail("a tile or view of another kernel is used: ", Shown{value});
  }
}

void check_shape(const Shape& shape) {
  if (shape.rank() > Tile::max_rank) fail("a tile's rank is at most ", Tile::max_rank, ": ", shape);
  double elements = 1;
  for (int64_t extent : shape) {
    if (extent < 1) fail("a tile's extents must be positive: ", shape);
    elements *= static_cast<double>(extent);
  }
  if (elements <= Tile::max_elements) return;
  fail("a tile has at most ", Tile::max_elements, " elements, and ", shape, " has ",
       elements < 0x1p62 ? text(shape.elements()) : "over 2^62", ": use smaller extents, and a loop or more programs");
}

int checked_axis(int64_t axis, int rank, const Value& value) {
  if (axis < -rank || axis >= rank) fail("there is no axis ", axis, " in ", Shown{value});
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Value numeric(const Value& value) {
  check_usable(value);
  if (value.kind == Kind::pointer) fail("not defined for pointers: ", Shown{value});
  return value;
}

Value materialize(const Value& value) {
  check_usable(value);
  return value.is_number ? convert(value, value.dtype) : value;
}

Value scalar(const Value& value, std::string_view role) {
  check_usable(value);
  if (value.shape.elements() != 1) fail(role, " must be a scalar, not ", Shown{value});
  return reshape(value, {});
}

Value index(const Value& value, std::string_view role) {
  if (is_float(numeric(value).dtype)) fail(role, " must be an integer, not ", Shown{value});
  return convert(value, i64);
}

}  // namespace inlay::detail

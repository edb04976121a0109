// Operators, and the other elementwise functions of several operands.
#include <inlay/elementwise.h>

#include <algorithm>
#include <bit>

#include "elementwise.h"

namespace inlay {
namespace detail {
namespace {

/// How a binary operation is named, and spelled in the IR for each kind of operand; null where it is not defined.
struct Spelling {
  const char *name, *on_signed, *on_unsigned, *on_floats;
};

// In the order of `Binary`.
constexpr Spelling spellings[] = {
    {"operator+", "arith.addi", "arith.addi", "arith.addf"},
    {"operator-", "arith.subi", "arith.subi", "arith.subf"},
    {"operator*", "arith.muli", "arith.muli", "arith.mulf"},
    {"operator/", "arith.divsi", "arith.divui", "arith.divf"},
    {"operator%", "arith.remsi", "arith.remui", "arith.remf"},
    {"operator&", "arith.andi", "arith.andi", nullptr},
    {"operator|", "arith.ori", "arith.ori", nullptr},
    {"operator^", "arith.xori", "arith.xori", nullptr},
    {"operator<<", "arith.shli", "arith.shli", nullptr},
    {"operator>>", "arith.shrsi", "arith.shrui", nullptr},
    {"operator==", "arith.cmpi eq,", "arith.cmpi eq,", "arith.cmpf oeq,"},
    {"operator!=", "arith.cmpi ne,", "arith.cmpi ne,", "arith.cmpf une,"},
    {"operator<", "arith.cmpi slt,", "arith.cmpi ult,", "arith.cmpf olt,"},
    {"operator<=", "arith.cmpi sle,", "arith.cmpi ule,", "arith.cmpf ole,"},
    {"operator>", "arith.cmpi sgt,", "arith.cmpi ugt,", "arith.cmpf ogt,"},
    {"operator>=", "arith.cmpi sge,", "arith.cmpi uge,", "arith.cmpf oge,"},
    {"operator&&", nullptr, "arith.andi", nullptr},
    {"operator||", nullptr, "arith.ori", nullptr},
    {"min", "arith.minsi", "arith.minui", "arith.minimumf"},
    {"max", "arith.maxsi", "arith.maxui", "arith.maximumf"},
    {"fmin", "arith.minsi", "arith.minui", "arith.minnumf"},
    {"fmax", "arith.maxsi", "arith.maxui", "arith.maxnumf"},
    {"pow", nullptr, nullptr, "math.powf"},
    {"fast::div", nullptr, nullptr, "arith.divf"},
    {"mulhi", "arith.mulsi_extended", "arith.mului_extended", nullptr},
    {"floordiv", nullptr, nullptr, nullptr},
    {"cdiv", nullptr, nullptr, nullptr},
};

const Spelling& spelling(Binary op) { return spellings[static_cast<int>(op)]; }

const char* instruction(Binary op, DType dtype) {
  if (is_float(dtype)) return spelling(op).on_floats;
  return dtype == boolean || is_unsigned(dtype) ? spelling(op).on_unsigned : spelling(op).on_signed;
}

/// As in C++, booleans count as `i32` in arithmetic.
DType counted(DType dtype) { return dtype == boolean ? i32 : dtype; }

DType operand_dtype(Binary op, const Value& a, const Value& b) {
  if (op == Binary::logical_and || op == Binary::logical_or) return boolean;
  const DType dtype = promote({a, b});
  if (is_float(dtype)) return dtype;
  if (op == Binary::pow || op == Binary::fast_divide) return f32;
  if (op == Binary::shift_left || op == Binary::shift_right) return counted(a.is_number ? dtype : a.dtype);
  return op <= Binary::remainder || op >= Binary::mulhi ? counted(dtype) : dtype;
}

Value shift_count(const Value& count, DType dtype) {
  const uint64_t mask = bits_of(dtype) - 1;
  if (count.kind == Kind::literal) return literal(count.literal.bits & mask);
  return (Tile(convert(count, dtype)) & mask).value();
}

Value rounded_quotient(Binary op, const Tile& a, const Tile& b) {
  const Tile quotient = a / b, rest = a % b;
  if (is_unsigned(quotient.dtype())) return (op == Binary::cdiv ? quotient + (rest != 0) : quotient).value();
  const Tile is_negative = (rest ^ b) < 0;
  return (op == Binary::cdiv ? quotient + (rest != 0 && !is_negative) : quotient - (rest != 0 && is_negative)).value();
}

Value apply(Binary op, const Value& a, Value b) {
  if (a.kind == Kind::pointer || b.kind == Kind::pointer) return pointer_binary(op, a, b);
  const DType dtype = operand_dtype(op, numeric(a), numeric(b));
  const bool is_quotient = op == Binary::floordiv || op == Binary::cdiv;
  if (is_float(dtype) && instruction(op, dtype) == nullptr)
    fail("not defined for floats: ", Shown{a}, " and ", Shown{b});
  if (op == Binary::shift_left || op == Binary::shift_right) b = shift_count(b, dtype);

  const Elementwise work({a, b}, dtype);
  const Value &x = work.operands[0], &y = work.operands[1];
  if (is_quotient) return rounded_quotient(op, Tile(x), Tile(y));
  const std::string line =
      text(instruction(op, dtype), " ", work.operands, op == Binary::fast_divide ? approximate : "", " : ", TypeOf{x});
  if (is_comparison(op)) return emit(type(boolean, x.shape), line);
  if (op != Binary::mulhi) return work.finish(emit(x, line));
  const Values halves = {recorder().define(x), recorder().define(x)};
  recorder().append(text(halves, " = ", line));
  return halves[1];
}

}  // namespace

Elementwise::Elementwise(const Values& inputs, DType dtype)
    : dtype_(dtype), is_number_(dtype == f64 && std::ranges::all_of(inputs, &Value::is_number)) {
  if (is_f8(dtype)) fail("f8 needs .to() before arithmetic: ", dtype);
  const Shape shape = common_shape(inputs);
  for (const Value& input : inputs) operands.push_back(coerce(input, widened(dtype), shape));
}

Value Elementwise::finish(const Value& result) const {
  Value finished = convert(result, dtype_);
  finished.is_number = is_number_;
  return finished;
}

Tile binary(Binary op, const Operand& a, const Operand& b) {
  const Operation operation(spelling(op).name, b.at);
  return Tile(apply(op, a.value, b.value));
}

Tile where(const Operand& condition, const Operand& a, const Operand& b) {
  const Operation operation("where", condition.at);
  if (a.value.kind == Kind::pointer || b.value.kind == Kind::pointer)
    return Tile(pointer_where(condition.value, a.value, b.value));
  const Shape shape = common_shape({numeric(condition.value), numeric(a.value), numeric(b.value)});
  Value result = type(promote({a.value, b.value}), shape);
  if (a.value.is_number && b.value.is_number && result.dtype == f64) {
    result.is_number = shape.empty();
    if (!result.is_number) result.dtype = f32;
  }
  const Values operands = {coerce(condition.value, boolean, shape), coerce(a.value, result.dtype, shape),
                           coerce(b.value, result.dtype, shape)};
  return Tile(emit(result, "arith.select ", operands, " : ", TypeOf{operands[0]}, ", ", TypeOf{result}));
}

Tile fma(const Operand& a, const Operand& b, const Operand& c) {
  const Operation operation("fma", a.at);
  const Values inputs = {numeric(a.value), numeric(b.value), numeric(c.value)};
  const Elementwise work(inputs, counted(promote(inputs)));
  const Value& x = work.operands[0];
  if (!is_float(x.dtype)) return Tile(x) * Tile(work.operands[1]) + Tile(work.operands[2]);
  return Tile(work.finish(emit(x, "math.fma ", work.operands, " : ", TypeOf{x})));
}

}  // namespace detail

using namespace detail;

Tile& Tile::update(Binary op, const Operand& b) {
  const std::string name = text(spelling(op).name, "=");
  const Operation operation(name.c_str(), b.at);
  const Value before = value();
  Value after = apply(op, before, b.value);
  const bool converts_back = before.kind == Kind::tile && after.kind == Kind::tile && !before.is_number &&
                             kind_of(before.dtype) == kind_of(after.dtype);
  variable_.assign(converts_back ? convert(after, before.dtype) : after);
  return *this;
}

Tile Tile::operator++(int) {
  Tile before = *this;
  ++*this;
  return before;
}

Tile Tile::operator--(int) {
  Tile before = *this;
  --*this;
  return before;
}

Tile Tile::operator!() const {
  const Operation operation("operator!", {});
  return to(boolean) ^ true;
}

Tile operator~(TileOperand x) {
  const Operation operation("operator~", x.at);
  if (is_float(numeric(x.value).dtype)) fail("not defined for floats: ", Shown{x.value});
  return Tile(x.value) ^ Tile(convert(convert(literal(-1), i64), x.value.dtype));
}

Tile operator-(TileOperand x) {
  if (x.value.kind == Kind::literal) {
    const Scalar number = x.value.literal;
    if (number.dtype == f64) return -std::bit_cast<double>(number.bits);
    return static_cast<int64_t>(-number.bits);
  }
  const Operation operation("operator-", x.at);
  if (!is_float(numeric(x.value).dtype)) return Tile(convert(literal(0), counted(x.value.dtype))) - Tile(x.value);
  return Tile(float_function("arith.negf", x.value));
}

}  // namespace inlay

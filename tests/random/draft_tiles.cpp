// The steps that compute on tiles, move their elements, or work along an axis.
#include <algorithm>
#include <numeric>

#include "random/draft.h"

namespace inlay::fuzz {
namespace {

/// The whole numbers up to this are values of a dtype.
double exact_limit(DType dtype) {
  if (is_f8(dtype)) return 8;
  return size_of(dtype) == 1 ? 127 : size_of(dtype) == 2 ? 256 : 0x1p23;
}

DType summed(DType dtype) { return size_of(dtype) >= 4 ? dtype : is_float(dtype) ? f32 : i32; }

}  // namespace

auto Draft::to(const Value& x, DType dtype) -> Value {
  return x.dtype == dtype ? x : add(Op::to, dtype, x.shape, {x}, x.bound <= exact_limit(dtype) ? x.bound : wild);
}

auto Draft::computable(const Value& x) -> Value { return is_f8(x.dtype) ? to(x, one_of({f16, bf16, f32})) : x; }

/// Whole numbers up to `bound`, of the same dtype if it has them.
auto Draft::tamed(const Value& x, double bound) -> Value {
  if (x.bound <= bound) return x;
  Value small = apply(Op::subtract, apply(Op::bit_and, to(x, i32), 15), 8);
  small.bound = tame;
  return is_unsigned(x.dtype) ? small : to(small, x.dtype);
}

auto Draft::apply(Op op, const Value& a, const Value& b) -> Value {
  DType dtype = op == Op::shift_left || op == Op::shift_right ? a.dtype : promoted(a, b);
  if (dtype == boolean && op <= Op::shift_right) dtype = i32;
  double bound = op == Op::multiply ? a.bound * b.bound : op <= Op::subtract ? a.bound + b.bound : wild;
  if (is_between(op, Op::min, Op::fmax)) bound = std::max(a.bound, b.bound);
  if (!(bound <= exact_limit(dtype))) bound = wild;
  return add(op, op >= Op::equal ? boolean : dtype, broadcast_together(a.shape, b.shape), {a, b}, bound);
}

/// Operations on these are folded when the kernel is compiled, which must give what running them would.
auto Draft::constant(const Shape& shape) -> Value {
  const int64_t value =
      one_of<int64_t>({0, 1, -1, 7, -128, 1000, 65520, INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN + 1});
  Value tile = add(Op::full, i64, shape, {number(value)}, std::abs(static_cast<double>(value)));
  if (one_in(3)) tile = apply(Op::divide, to(tile, one_of({f16, f32, f64})), 3);
  return to(tile, any_dtype());
}

/// Each element's position along an axis, in a tile that broadcasts to `shape`.
auto Draft::coordinate(const Shape& shape, int axis) -> Value {
  const Value positions = add(Op::arange, i32, {shape[axis]}, {}, shape[axis], 0, {shape[axis]});
  return reshaped(positions, with(std::vector<int>(shape.size() - axis, 1), 0, shape[axis]));
}

/// Compares coordinates with a limit, as the masks of edges and diagonals do. It broadcasts to `shape`.
auto Draft::any_mask(const Shape& shape) -> Value {
  const int axis = below(shape.rank());
  Value left = to(coordinate(shape, axis), one_of({i32, i32, i64, i64, u32, i16}));
  if (one_in(3)) left = apply(one_of({Op::add, Op::subtract}), left, coordinate(shape, below(shape.rank())));
  if (one_in(3)) left = apply(Op::add, left, any_offset(one_of({1, 8, -16})));
  Value limit = one_in(3) ? number(below(shape[axis] + 2)) : any_offset(1 + below(shape[axis]));
  if (size_of(left.dtype) >= 4 && one_in(8)) {
    // Near where the dtype wraps.
    const int64_t far = (left.dtype == i64 && one_in(2) ? INT64_MAX : INT32_MAX) - below(2 * shape[axis]);
    left = apply(Op::add, left, far);
    if (one_in(2)) limit = apply(Op::add, add(Op::full, left.dtype, {}, {limit}, wild), far);
  }
  const Value mask =
      apply(one_of({Op::less, Op::less, Op::less_equal, Op::greater, Op::greater_equal, Op::not_equal}), left, limit);
  return one_in(5) ? apply(one_of({Op::bit_and, Op::bit_or}), mask, any_mask(shape)) : mask;
}

/// Something that broadcasts to `x`.
auto Draft::partner_of(const Value& x) -> Value {
  for (const Value& other : scope_.tiles) {
    if (other.id != x.id && other.shape == x.shape && one_in(2)) return other;
  }
  if (x.shape.empty() || one_in(4)) return one_in(2) ? number(1 + below(7)) : one_of(scope_.indices).value;
  if (one_in(8)) return constant(x.shape);
  if (one_in(4)) return coordinate(x.shape, below(x.shape.rank()));
  return load(one_in(2) ? x.shape : one_in(2) ? x.shape.without(0) : with(x.shape, below(x.shape.rank()), 1));
}

auto Draft::mapped(Value x) -> Value {
  x = x.dtype == boolean ? to(x, i8) : computable(x);
  if (is_float(x.dtype)) {
    const Op op = one_of({Op::negate, Op::abs, Op::floor, Op::round, Op::sqrt, Op::isnan});
    return add(op, op == Op::isnan ? boolean : x.dtype, x.shape, {x}, op == Op::sqrt ? wild : x.bound);
  }
  if (one_in(2)) return add(one_of({Op::negate, Op::invert, Op::abs}), x.dtype, x.shape, {x}, wild);
  DType dtype = any_dtype();
  while (size_of(dtype) != size_of(x.dtype) || dtype == boolean) dtype = any_dtype();
  return add(Op::bitcast, dtype, x.shape, {x}, wild);
}

/// `y` broadcasts to `x`.
auto Draft::combined(Value x, Value y) -> Value {
  x = computable(x);
  y = computable(y);
  const bool on_floats = is_float(promoted(x, y));
  Op op = one_of({Op::add, Op::add, Op::subtract, Op::multiply, Op::divide, Op::min, Op::max});
  if (one_in(8)) op = one_of({Op::equal, Op::not_equal, Op::less, Op::less_equal, Op::greater, Op::greater_equal});
  if (one_in(8) && on_floats) op = one_of({Op::fmin, Op::fmax});
  if (one_in(3) && !on_floats) op = static_cast<Op>(static_cast<int>(Op::remainder) + below(9));

  // An integer that a narrow float cannot hold might be rounded before the operation or after.
  const double limit = op == Op::multiply ? std::sqrt(exact_limit(promoted(x, y))) : exact_limit(promoted(x, y)) / 2;
  for (Value* operand : {&x, &y}) {
    if (on_floats && (op <= Op::multiply || !is_float(operand->dtype))) *operand = tamed(*operand, limit);
  }
  if (is_between(op, Op::divide, Op::cdiv) && y.kind == Type::tile) {
    // Neither 0 nor -1.
    if (!is_float(y.dtype)) y = apply(Op::bit_and, y.dtype == boolean ? to(y, i8) : y, is_unsigned(y.dtype) ? 126 : -2);
    y = add(Op::where, y.dtype, y.shape, {apply(Op::equal, y, 0), number(3), y}, wild);
  }
  return apply(op, x, y);
}

auto Draft::masked(const Value& x) -> Value {
  const Value mask = one_in(4) ? to(load(x.shape), boolean) : any_mask(x.shape);
  Value other = partner_of(x);
  if (other.kind == Type::tile) other = to(other, x.dtype);
  const Values operands = one_in(2) ? Values{mask, x, other} : Values{mask, other, x};
  return add(Op::where, promoted(x, other), x.shape, operands, std::max(x.bound, other.bound));
}

auto Draft::reshaped(const Value& x, const Shape& shape) -> Value {
  return shape == x.shape ? x : add(Op::reshape, x.dtype, shape, {x}, x.bound);
}

auto Draft::permuted(const Value& x, const Shape& order) -> Value {
  Shape shape;
  for (int64_t axis : order) shape.push_back(x.shape[axis]);
  return add(Op::permute, x.dtype, shape, {x}, x.bound, 0, order);
}

auto Draft::moved(const Value& x) -> Value {
  const int axis = below(x.shape.rank());
  const int64_t extent = x.shape[axis];
  switch (below(6)) {
    case 0: {
      std::vector<int> order;
      while (order.size() < x.shape.size())
        order.insert(order.begin() + below(std::ssize(order) + 1), std::ssize(order));
      return permuted(x, order);
    }
    case 1: {
      const int64_t step = one_of({1, 1, 1, 2, 2, 3, -1, -2}), first = one_of<int64_t>({0, extent / 2, below(extent)});
      const int64_t span = one_of<int64_t>({extent - first, (extent - first + 1) / 2, 1 + below(extent - first)});
      const int64_t begin = step > 0 ? first : first + span - 1, end = step > 0 ? first + span : first - 1;
      const Shape shape = with(x.shape, axis, (span - 1) / std::abs(step) + 1);
      return add(Op::slice, x.dtype, shape, {x}, x.bound, axis, {begin, end, step});
    }
    case 2: return add(Op::flip, x.dtype, x.shape, {x}, x.bound, axis);
    case 3: {
      const Shape shape = with(x.shape, axis, any_extent(x.shape.elements() / extent));
      const Shape line = with(std::vector<int>(shape.size(), 1), axis, shape[axis]);
      Value indices = one_in(2) ? reshaped(coordinate(shape, axis), line) : load(shape, u8, true);
      indices = apply(Op::remainder, apply(Op::bit_xor, to(indices, i32), below(64)), extent + 2);
      indices = apply(Op::subtract, indices, 1);
      return add(Op::take, x.dtype, shape, {x, indices}, x.bound, axis);
    }
    default: break;
  }
  if (extent == 1)
    return add(Op::broadcast, x.dtype, with(x.shape, axis, any_extent(x.shape.elements())), {x}, x.bound);
  Shape shape;
  int64_t rest = x.shape.elements();
  for (int axes = below(4); axes > 0; --axes) {
    shape.push_back(std::gcd(rest, any_extent(1)));
    rest /= shape[-1];
  }
  shape.push_back(rest);
  return reshaped(x, shape);
}

auto Draft::joined(const Value& x) -> Value {
  if (x.shape.elements() > max_elements_) return moved(x);
  const int axis = below(x.shape.rank());
  const int64_t extent = x.shape[axis], more = one_in(2) ? extent : 1 + below(extent);
  const Value y = one_in(4) ? x : load(with(x.shape, axis, more), x.dtype, x.bound == wild);
  return add(Op::concat, x.dtype, with(x.shape, axis, extent + y.shape[axis]), one_in(2) ? Values{x, y} : Values{y, x},
             std::max(x.bound, y.bound), axis);
}

auto Draft::reduced(Value x, int axis) -> Value {
  const Shape shape = with(x.shape, axis, 1);
  const int64_t extent = x.shape[axis];
  Op op = one_of({Op::sum, Op::sum, Op::sum, Op::highest, Op::highest, Op::lowest, Op::argmax, Op::argmin, Op::parity});
  if (one_in(12)) return add(one_of({Op::any, Op::all}), boolean, shape, {x}, 1, axis);
  if (op == Op::argmax || op == Op::argmin) return add(op, i32, shape, {x}, extent, axis);
  if (op == Op::parity && !is_float(x.dtype)) return add(op, x.dtype, shape, {x}, wild, axis);
  if (op == Op::highest || op == Op::lowest) return add(op, x.dtype, shape, {x}, x.bound, axis);
  if (is_float(x.dtype)) x = tamed(x, exact_limit(f32) / extent);
  return add(Op::sum, summed(x.dtype), shape, {x}, x.bound * extent, axis);
}

/// Scans and sorts.
auto Draft::ordered(Value x) -> Value {
  constexpr int64_t most_sorted = 512;
  const int axis = below(x.shape.rank());
  const int64_t extent = x.shape[axis];
  if (x.shape.elements() > most_sorted || one_in(2)) {
    if (one_in(3)) {
      x = x.dtype == boolean ? to(x, u8) : computable(x);
      return add(Op::last_set, x.dtype, x.shape, {x}, x.bound, axis);
    }
    if (is_float(x.dtype)) x = tamed(x, exact_limit(f32) / extent);
    return add(Op::cumsum, summed(x.dtype), x.shape, {x}, x.bound * extent, axis);
  }
  const Op op = one_of({Op::sort, Op::argsort, Op::topk, Op::argtopk});
  const int64_t count = op <= Op::argsort ? extent : 1 + below(std::min<int64_t>(extent, 9));
  const Shape shape = with(x.shape, axis, count);
  if (op == Op::sort || op == Op::topk) return add(op, x.dtype, shape, {x}, x.bound, axis, {count});
  if (is_float(x.dtype)) x = apply(Op::add, computable(x), 0);  // A zero's sign would show in the order.
  return add(op, i32, shape, {x}, extent, axis, {count});
}

auto Draft::counted(const Value& x) -> Value {
  const int64_t bins = any_extent(4);
  const Value mask = one_in(2) ? any_mask(x.shape) : number(1);
  return add(Op::histogram, i32, {bins}, {is_integer(x.dtype) ? x : to(x, i32), mask}, x.shape.elements(), 0, {bins});
}

}  // namespace inlay::fuzz

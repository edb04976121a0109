// The steps that multiply matrices: alone, one after another, and in the loops that a GPU pipelines.
#include <algorithm>

#include "random/draft.h"

namespace inlay::fuzz {
namespace {

DType sum_dtype(DType factor) { return !is_float(factor) ? i32 : factor == f64 ? f64 : f32; }

}  // namespace

DType Draft::any_factor_dtype() { return one_of({f16, f16, f16, bf16, bf16, f8e4m3, f8e5m2, i8, u8, f32, f32, f64}); }

/// Integers of four bits, two to a byte along the last axis.
auto Draft::nibbles(const Shape& shape, int axis) -> Source {
  const Source bytes = any_source(with(shape, -1, shape[-1] / 2), u8, true, axis);
  return [=, this] {
    const Value pairs = reshaped(bytes(), {shape.elements() / shape[-1], shape[-1] / 2, 1});
    const Values halves = {apply(Op::bit_and, pairs, 15), apply(Op::shift_right, pairs, 4)};
    const Value both = add(Op::concat, u8, with(pairs.shape, 2, 2), halves, wild, 2);
    Value levels = apply(Op::subtract, to(reshaped(both, shape), i8), 8);
    levels.bound = tame;
    return levels;
  };
}

/// Tiles that are used as they are in memory, or are converted, unpacked or scaled first.
auto Draft::decoded(const Shape& shape, DType dtype, int axis) -> Source {
  const bool is_wild = is_integer(dtype) && one_in(2);
  const Source stored = !one_in(4)                        ? any_source(shape, dtype, is_wild, axis)
                        : shape[-1] % 2 == 0 && one_in(2) ? nibbles(shape, axis)
                                                          : any_source(shape, one_of({i8, i8, f32}), false, axis);
  if (is_f8(dtype) || !one_in(5)) return [=, this] { return to(stored(), dtype); };
  const Source scales = any_source(with(shape, one_of({-1, -2}), 1), dtype, false, axis);
  return [=, this] {
    const Value x = to(stored(), dtype);
    return apply(Op::multiply, x, scales());
  };
}

/// From memory, as they lie there or transposed. They move along the common axis with each iteration of a loop.
auto Draft::factors(const Shape& shape, DType dtype, int common_axis) -> Source {
  if (is_f8(dtype) && one_in(4)) dtype = one_of({f8e4m3, f8e5m2});
  const int rank = shape.rank(), axis = rank + common_axis;
  if (one_in(2)) return decoded(shape, dtype, axis);
  const Source transposed = decoded(with(with(shape, -1, shape[-2]), -2, shape[-1]), dtype, 2 * rank - 3 - axis);
  return [=, this] { return permuted(transposed(), rank == 2 ? Shape{1, 0} : Shape{0, 2, 1}); };
}

auto Draft::product(const Value& a, const Value& b, const Value& acc) -> Value {
  const Op op = a.dtype == f32 && !one_in(3) ? Op::dot_tf32 : Op::dot;
  return add(op, sum_dtype(a.dtype), with(a.shape, -1, b.shape[-1]), {a, b, acc},
             a.bound * b.bound * a.shape[-1] + acc.bound);
}

/// `x` on either side of a product.
auto Draft::multiplied(Value x) -> Value {
  if (x.shape.rank() != 2 && (x.shape.rank() != 3 || one_in(2)))
    x = reshaped(x, {x.shape.elements() / x.shape[-1], x.shape[-1]});
  // A column of one factor and a row of the other must fit in shared memory together.
  if (std::max(x.shape[-1], x.shape[-2]) > 2048) return moved(x);
  const DType dtype = x.dtype == f16 || x.dtype == bf16 ? x.dtype : any_factor_dtype();
  x = to(is_float(dtype) ? tamed(x) : x, dtype);
  const int64_t extent = any_extent(x.shape.elements() / std::min(x.shape[-1], x.shape[-2]));
  const int64_t rows = x.shape[-2], columns = x.shape[-1];
  if (one_in(4)) return product(factor(with(with(x.shape, -2, extent), -1, rows), dtype, -1), x, number(0));
  const Value b = factor(with(with(x.shape, -2, columns), -1, extent), dtype, -2);
  return product(x, b, one_in(4) ? load(with(x.shape, -1, extent), sum_dtype(dtype), false) : number(0));
}

auto Draft::accumulated_product(const Shape& wanted) -> Value {
  const Shape shape = wanted.rank() == 1 ? Shape{1, wanted[0]} : wanted.rank() == 4 ? wanted.without(0) : wanted;
  const DType dtype = any_factor_dtype();
  const int64_t others = shape.elements() / std::min(shape[-1], shape[-2]);
  const int64_t depth = for_matrix_units_ && !one_in(rarity_) ? one_of({16, 32, 32, 64}) * (size_of(dtype) == 1 ? 2 : 1)
                                                              : std::min<int64_t>(any_extent(others), 100);
  const Value sums = add(Op::full, sum_dtype(dtype), shape, {number(one_of({0, 0, 1}))}, accumulated);
  Source left = factors(with(shape, -1, depth), dtype, -1);
  if (one_in(5)) left = [resident = left()] { return resident; };
  const Source right = factors(with(shape, -2, depth), dtype, -2);
  // The left factor may have a second use: its rows are summed, as for a norm, or it is in another product.
  std::optional<Value> row_sums;
  if (one_in(8)) row_sums = add(Op::full, sums.dtype, with(shape, -1, 1), {number(0)}, accumulated);

  const std::function<void()> iteration = [&] {
    if (depth_ < 2 && one_in(6)) return control(iteration);
    Value a = left();
    // As in attention, the left factor may be a product itself.
    if (steps_ > 1 && one_in(4)) {
      --steps_;
      a = product(a, factor(with(with(shape, -1, depth), -2, depth), dtype, -2), number(0));
      if (one_in(2)) a = combined(a, reduced(a, shape.rank() - 1));
      a = to(tamed(a), dtype);
    }
    const Value b = right();
    const bool is_added_after = one_in(5);
    Value next = product(a, b, is_added_after ? number(0) : sums);
    if (is_added_after && one_in(2))
      next = apply(Op::multiply, next, load(with(shape, one_of({-1, -2}), 1), sums.dtype, false));
    if (is_added_after) next = apply(Op::add, sums, next);
    if (one_in(10)) next = product(a, factor(b.shape, dtype, -2), next);
    assign(sums, next);
    if (row_sums) {
      const Value sum = add(Op::sum, sums.dtype, row_sums->shape, {to(a, sums.dtype)}, accumulated, shape.rank() - 1);
      assign(*row_sums, apply(Op::add, *row_sums, sum));
    }
    scope_.tiles.push_back(one_of({a, b, next}));
    if (steps_ > 0 && one_in(5)) step();
  };
  --steps_;
  control(iteration);
  if (row_sums) offer(*row_sums);
  if (one_in(6)) add_across_programs(sums);
  return sums;
}

}  // namespace inlay::fuzz

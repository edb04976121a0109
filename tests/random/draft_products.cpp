// The steps that multiply matrices: alone, one after another, and in the loops that a GPU pipelines.
#include <algorithm>

#include "random/draft.h"

namespace inlay::fuzz {
namespace {

DType sum_dtype(DType factor) { return !is_float(factor) ? i32 : factor == f64 ? f64 : f32; }

}  // namespace

DType Draft::any_factor_dtype() { return one_of({f16, f16, f16, bf16, bf16, f8e4m3, f8e5m2, i8, u8, f32, f32, f64}); }

/// From memory, as it lies there or transposed. It moves along the common axis with each turn of a loop.
auto Draft::factor(const Shape& shape, DType dtype, int common_axis) -> Value {
  if (is_f8(dtype) && one_in(4)) dtype = one_of({f8e4m3, f8e5m2});
  const bool is_wild = is_integer(dtype) && one_in(2);
  const int rank = shape.rank(), axis = rank + common_axis;
  if (one_in(10)) return to(load(shape, one_of({i8, f32}), false, axis), dtype);
  if (one_in(2)) return load(shape, dtype, is_wild, axis);
  const Shape turned = with(with(shape, -1, shape[-2]), -2, shape[-1]);
  return permuted(load(turned, dtype, is_wild, 2 * rank - 3 - axis), rank == 2 ? Shape{1, 0} : Shape{0, 2, 1});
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
  std::optional<Value> resident;
  if (one_in(4)) resident = factor(with(shape, -1, depth), dtype, -1);

  const std::function<void()> turn = [&] {
    if (depth_ < 2 && one_in(6)) return control(turn);
    Value a = resident ? *resident : factor(with(shape, -1, depth), dtype, -1);
    // As in attention, the left factor may be a product itself.
    if (steps_ > 1 && one_in(4)) {
      --steps_;
      a = product(a, factor(with(with(shape, -1, depth), -2, depth), dtype, -2), number(0));
      if (one_in(2)) a = combined(a, reduced(a, shape.rank() - 1));
      a = to(tamed(a), dtype);
    }
    const Value b = factor(with(shape, -2, depth), dtype, -2);
    const Value next = one_in(6) ? apply(Op::add, sums, product(a, b, number(0))) : product(a, b, sums);
    assign(sums, next);
    scope_.tiles.push_back(one_of({a, b, next}));
    if (steps_ > 0 && one_in(5)) step();
  };
  --steps_;
  control(turn);
  return sums;
}

}  // namespace inlay::fuzz

#include "random/program.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace inlay::fuzz {

std::vector<int> Statement::uses() const {
  std::vector<int> ids = operands;
  ids.insert(ids.end(), indices.begin(), indices.end());
  if (view >= 0) ids.push_back(view);
  return ids;
}

Parameter::Parameter(DType dtype, const Shape& shape, const Shape& strides, int misalignment,
                     const std::function<Number(const Shape&)>& element)
    : dtype(dtype), shape(shape), strides(strides), misalignment(misalignment) {
  constexpr int64_t guard = 64;
  int64_t before = 0, after = 1;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const int64_t reach = std::max<int64_t>(shape[axis] - 1, 0) * strides[axis];
    (reach < 0 ? before : after) += std::abs(reach);
  }
  origin = guard + (before + guard - 1) / guard * guard + misalignment;
  memory.assign(origin + after + guard, is_float(dtype) ? NAN : dtype == boolean ? 1 : 101);
  for_each_index(shape, [&](const Shape& index) { memory[position(index)] = element(index); });
}

size_t Parameter::position(const Shape& index) const {
  return std::inner_product(index.begin(), index.end(), strides.begin(), origin);
}

void for_each_statement(const Block& block, const std::function<void(const Statement&)>& visit) {
  for (const Statement& statement : block) {
    visit(statement);
    for (const Block& inner : statement.blocks) for_each_statement(inner, visit);
  }
}

void for_each_index(const Shape& shape, const std::function<void(const Shape&)>& visit) {
  Shape index = std::vector<int>(shape.size());
  for (int64_t left = shape.elements(); left > 0; --left) {
    visit(index);
    for (int axis = shape.rank() - 1; axis >= 0 && ++index[axis] == shape[axis]; --axis) index[axis] = 0;
  }
}

Shape row_major_strides(const Shape& shape) {
  Shape strides = shape;
  int64_t stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; stride *= shape[axis--]) strides[axis] = stride;
  return strides;
}

Shape with(Shape shape, int axis, int64_t entry) {
  shape[axis] = entry;
  return shape;
}

Shape broadcast_together(const Shape& a, const Shape& b) {
  if (a.rank() < b.rank()) return broadcast_together(b, a);
  Shape both = a;
  for (int axis = -b.rank(); axis < 0; ++axis) both[axis] = std::max(a[axis], b[axis]);
  return both;
}

DType promoted(const Type& a, const Type& b) {
  if (a.kind == Type::number && b.kind != Type::number) return promoted(b, a);
  if (b.kind == Type::number) return a.dtype == boolean ? i64 : a.dtype;
  auto rank = [](DType dtype) { return std::pair(is_float(dtype) ? 2 : is_integer(dtype), size_of(dtype)); };
  if (rank(a.dtype) != rank(b.dtype) || a.dtype == b.dtype) return rank(a.dtype) > rank(b.dtype) ? a.dtype : b.dtype;
  if (is_float(a.dtype)) return f32;
  if (size_of(a.dtype) == 1) return i16;
  return is_unsigned(a.dtype) ? a.dtype : b.dtype;
}

}  // namespace inlay::fuzz

// Making tiles, broadcasting them, and moving their elements around.
#include <inlay/elementwise.h>

#include <algorithm>
#include <utility>

#include "values.h"

namespace inlay {
namespace detail {
namespace {

Value shaped(Value value, const Shape& shape) {
  check_shape(shape);
  value.shape = shape;
  return value;
}

Value shape_op(std::string_view op, const Value& value, const std::string& attributes, const Shape& shape) {
  const Value result = shaped(value, shape);
  return emit(result, "tile.", op, " ", value, attributes, " : ", TypeOf{value}, " -> ", TypeOf{result});
}

Shape with_leading_ones(const Shape& shape, int rank) {
  Shape result;
  for (int axis = -rank; axis < 0; ++axis) result.push_back(axis < -shape.rank() ? 1 : shape[axis]);
  return result;
}

}  // namespace

Shape common_shape(const Values& operands) {
  Shape shape;
  for (const Value& operand : operands) {
    shape = with_leading_ones(shape, std::max(shape.rank(), operand.shape.rank()));
    for (int axis = -operand.shape.rank(); axis < 0; ++axis) {
      if (shape[axis] == 1) shape[axis] = operand.shape[axis];
      if (operand.shape[axis] == 1 || operand.shape[axis] == shape[axis]) continue;
      auto clashes = [&](const Value& other) { return other.shape.rank() >= -axis && other.shape[axis] != 1; };
      fail("shapes do not broadcast: ", Shown{*std::ranges::find_if(operands, clashes)}, " and ", Shown{operand});
    }
  }
  check_shape(shape);
  return shape;
}

Value reshape(const Value& value, const Shape& shape) {
  if (value.shape == shape) return value;
  const Value result = shaped(value, shape);
  if (value.shape.empty()) return emit(result, "tile.splat ", value, " : ", TypeOf{result});
  if (shape.empty()) return emit(result, "tile.item ", value, " : ", TypeOf{value});
  return shape_op("reshape", value, "", shape);
}

Value broadcast(const Value& value, const Shape& shape) {
  if (value.shape.empty()) return reshape(value, shape);
  bool fits = value.shape.rank() <= shape.rank();
  for (int axis = -value.shape.rank(); fits && axis < 0; ++axis)
    fits = value.shape[axis] == 1 || value.shape[axis] == shape[axis];
  if (!fits) fail(Shown{value}, " does not broadcast to ", shape);
  const Value ranked = reshape(value, with_leading_ones(value.shape, shape.rank()));
  return ranked.shape == shape ? ranked : shape_op("broadcast", ranked, "", shape);
}

Value ramp(const Value& base, const Shape& steps, const Shape& shape) {
  const Value result = shaped(base, shape);
  return emit(result, "tile.ramp ", base, ", ", steps, " : ", TypeOf{result});
}

Value coordinate(const Shape& shape, int axis) {
  Shape steps;
  for (int i = 0; i < shape.rank(); ++i) steps.push_back(i == axis ? 1 : 0);
  return ramp(convert(literal(0), i32), steps, shape);
}

}  // namespace detail

using namespace detail;

Tile zeros(const Shape& shape, DType dtype, Location at) {
  const Operation operation("zeros", at);
  return full(shape, 0, dtype);
}

Tile full(const Shape& shape, const Tile& value, DType dtype, Location at) {
  const Operation operation("full", at);
  return Tile(coerce(scalar(value.value(), "the value"), dtype, shape));
}

Tile arange(int64_t extent, Location at) {
  const Operation operation("arange", at);
  return Tile(coordinate({extent}, 0));
}

Tile Tile::reshape(const Shape& shape, Location at) const {
  const Operation operation("reshape", at);
  const Value source = materialize(value());
  Shape wanted = shape;
  const int64_t* const open = std::ranges::find(shape, -1);
  if (open != shape.end()) wanted[open - shape.begin()] = 1;
  check_shape(wanted);
  if (open != shape.end()) wanted[open - shape.begin()] = source.shape.elements() / wanted.elements();
  if (wanted.elements() != source.shape.elements())
    fail("the number of elements differs: ", Shown{source}, " to ", shape);
  return Tile(detail::reshape(source, wanted));
}

Tile Tile::squeeze(int axis, Location at) const {
  const Operation operation("squeeze", at);
  const Value source = materialize(value());
  if (source.shape[checked_axis(axis, rank(), source)] != 1)
    fail("the extent is not 1: axis ", axis, " of ", Shown{source});
  return Tile(detail::reshape(source, source.shape.without(axis)));
}

Tile Tile::unsqueeze(int axis, Location at) const {
  const Operation operation("unsqueeze", at);
  const Value source = materialize(value());
  const int added = checked_axis(axis, rank() + 1, source);
  Shape shape;
  for (int i = 0; i <= rank(); ++i) shape.push_back(i == added ? 1 : source.shape[i < added ? i : i - 1]);
  return Tile(detail::reshape(source, shape));
}

Tile Tile::broadcast(const Shape& shape, Location at) const {
  const Operation operation("broadcast", at);
  check_shape(shape);
  return Tile(detail::broadcast(materialize(value()), shape));
}

Tile Tile::permute(const Shape& order, Location at) const {
  const Operation operation("permute", at);
  const Value source = materialize(value());
  Shape axes, shape;
  for (int64_t axis : order) {
    const int from = checked_axis(axis, rank(), source);
    if (std::ranges::count(axes, from) == 0) axes.push_back(from);
    shape.push_back(source.shape[from]);
  }
  if (order.rank() != rank() || axes.rank() != rank())
    fail("the order must name each axis once: ", order, " for ", Shown{source});
  return Tile(std::ranges::is_sorted(axes) ? source : shape_op("permute", source, text(", ", axes), shape));
}

Tile Tile::t(Location at) const {
  const Operation operation("t", at);
  const Value source = materialize(value());
  if (rank() < 2) fail("a transpose needs two axes: ", Shown{source});
  Shape order;
  for (int axis = 0; axis < rank(); ++axis) order.push_back(axis);
  std::swap(order[-1], order[-2]);
  return permute(order);
}

Tile Tile::slice(int axis, int64_t begin, int64_t end, int64_t step, Location at) const {
  const Operation operation("slice", at);
  const Value source = materialize(value());
  axis = checked_axis(axis, rank(), source);
  Shape shape = source.shape;
  const bool is_inside = begin >= 0 && begin < shape[axis] && end >= -1 && end <= shape[axis];
  if (!is_inside || cdiv(end - begin, step) < 1) {
    fail("the range must be inside the tile and not empty: ", begin, " to ", end, " by ", step, " along axis ", axis,
         " of ", Shown{source});
  }
  shape[axis] = cdiv(end - begin, step);
  if (shape[axis] == 1) step = 1;
  return Tile(shape_op("slice", source, text(" axis ", axis, " from ", begin, " step ", step), shape));
}

Tile Tile::flip(int axis, Location at) const {
  const Operation operation("flip", at);
  const Value source = materialize(value());
  return slice(axis, source.shape[checked_axis(axis, rank(), source)] - 1, -1, -1);
}

Tile Tile::gather(int axis, const Tile& indices, Location at) const {
  const Operation operation("gather", at);
  const Value source = materialize(value());
  Value positions = indices.value();
  axis = checked_axis(axis, rank(), source);
  if (positions.shape.rank() > rank())
    fail("the indices' rank is above the tile's: ", Shown{positions}, " into ", Shown{source});
  Shape from = source.shape, to = with_leading_ones(positions.shape, rank());
  for (int i = 0; i < rank(); ++i) {
    if (i == axis) continue;
    if (from[i] != to[i] && from[i] != 1 && to[i] != 1)
      fail("shapes do not broadcast off axis ", axis, ": ", Shown{source}, " and ", Shown{positions});
    to[i] = std::max(from[i], to[i]);
  }
  positions = detail::broadcast(index(positions, "an index"), to);
  const Value result = shaped(source, to);
  return Tile(emit(result, "tile.lookup ", source, "[", positions, "] axis ", axis, " : ", TypeOf{source}, "[",
                   TypeOf{positions}, "] -> ", TypeOf{result}));
}

Tile concat(const Tiles& tiles, int axis, Location at) {
  const Operation operation("concat", at);
  if (tiles.empty()) fail("there are no tiles");
  Values parts;
  for (const Tile& tile : tiles) parts.push_back(numeric(tile.value()));
  const Value first = parts.front();
  axis = checked_axis(axis, first.shape.rank(), first);
  Value result = type(promote(parts), first.shape);
  result.shape[axis] = 0;
  for (Value& part : parts) {
    if (part.shape.rank() != first.shape.rank() || part.shape.without(axis) != first.shape.without(axis))
      fail("extents differ off axis ", axis, ": ", Shown{first}, " and ", Shown{part});
    result.shape[axis] += part.shape[axis];
    part = convert(part, result.dtype);
  }
  check_shape(result.shape);
  if (parts.size() == 1) return Tile(parts.front());
  return Tile(emit(result, "tile.concat ", parts, " axis ", axis, " : ", TypesOf{parts}, " -> ", TypeOf{result}));
}

}  // namespace inlay

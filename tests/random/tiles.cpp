#include "random/tiles.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>

#include "random/elements.h"

namespace inlay::fuzz {
namespace {

/// Every whole number up to this is a sum that `f32` holds, even in a tensor core.
constexpr Number exact_sums = 0x1p23;

/// Hopper's tensor cores keep fewer bits of a sum of f8 products.
constexpr Number exact_f8_sums = 0x1p13;

/// Positions from the least value to the greatest, which is NaN, or the other way. Of equals, the earlier is first.
Numbers ranking(const Numbers& line, bool descending) {
  std::vector<std::tuple<bool, Number, size_t>> keys;
  for (Number x : line)
    keys.emplace_back(std::isnan(x) != descending, std::isnan(x) ? 0 : descending ? -x : x, keys.size());
  std::ranges::sort(keys);
  Numbers positions;
  for (const auto& key : keys) positions.push_back(std::get<size_t>(key));
  return positions;
}

Numbers running(Op op, Numbers line, DType dtype) {
  if (op == Op::add && is_float(dtype)) require_exact_sum(line, exact_sums);
  std::partial_sum(line.begin(), line.end(), line.begin(), [&](Number a, Number b) { return binary(op, a, b, dtype); });
  return line;
}

/// The result for one line along the axis, or more of it than is needed.
Numbers of_line(Op op, Numbers line, DType dtype) {
  const auto nan = std::ranges::find_if(line, [](Number x) { return std::isnan(x); });
  auto position = [&](auto extreme) { return static_cast<Number>((nan != line.end() ? nan : extreme) - line.begin()); };
  const size_t zeros = std::ranges::count(line, 0);
  switch (op) {
    case Op::sum: return {running(Op::add, line, dtype).back()};
    case Op::highest: return {running(Op::max, line, dtype).back()};
    case Op::lowest: return {running(Op::min, line, dtype).back()};
    case Op::parity: return {running(Op::bit_xor, line, dtype).back()};
    case Op::argmax: return {position(std::ranges::max_element(line))};
    case Op::argmin: return {position(std::ranges::min_element(line))};
    case Op::any: return {static_cast<Number>(zeros < line.size())};
    case Op::all: return {static_cast<Number>(zeros == 0)};
    case Op::cumsum: return running(Op::add, line, dtype);
    case Op::last_set:
      std::partial_sum(line.begin(), line.end(), line.begin(), [](Number a, Number b) { return b != 0 ? b : a; });
      return line;
    default:
      Numbers order = ranking(line, op == Op::topk || op == Op::argtopk);
      if (op == Op::sort || op == Op::topk) {
        for (Number& each : order) each = line[static_cast<size_t>(each)];
      }
      return order;
  }
}

Elements along_axis(const Statement& s, const Elements& x) {
  Elements result(s.type, [](const Shape&) { return 0; });
  for_each_index(with(s.type.shape, s.axis, 1), [&](const Shape& start) {
    Numbers line(x.type.shape[s.axis]);
    for (size_t k = 0; k < line.size(); ++k) line[k] = x.at(with(start, s.axis, k));
    line = of_line(s.op, line, s.type.dtype);
    for (int64_t k = 0; k < s.type.shape[s.axis]; ++k) result.values[result.position(with(start, s.axis, k))] = line[k];
  });
  return result;
}

Elements product(const Statement& s, const Elements& a, const Elements& b, const Elements& acc) {
  const DType input = a.type.dtype;
  for (const Elements* factor : {&a, &b}) {
    for (Number x : factor->values) {
      if (x != static_cast<int>(static_cast<double>(x)) || std::abs(x) > 0x1p10)
        throw Unspecified("a factor is rounded");
    }
  }
  const std::vector<double> left(a.values.begin(), a.values.end()), right(b.values.begin(), b.values.end());
  const int64_t depth = a.type.shape[-1], columns = b.type.shape[-1];
  return {s.type, [&](const Shape& index) {
            const double* row = &left[a.position(with(index, -1, 0))];
            const double* column = &right[b.position(with(index, -2, 0))];
            double sum = 0, magnitude = 0;
            for (int64_t k = 0; k < depth; ++k) {
              sum += row[k] * column[k * columns];
              magnitude += std::abs(row[k] * column[k * columns]);
            }
            if (is_float(input))
              require_exact_sum({magnitude, acc.at(index)}, is_f8(input) ? exact_f8_sums : exact_sums);
            return binary(Op::add, sum, acc.at(index), s.type.dtype);
          }};
}

Elements histogram(const Type& type, const Elements& x, const Elements& mask) {
  Elements counts(type, [](const Shape&) { return 0; });
  for_each_index(x.type.shape, [&](const Shape& index) {
    const Number bin = x.at(index);
    if (mask.at(index) != 0 && bin >= 0 && bin < type.shape[0]) ++counts.values[static_cast<size_t>(bin)];
  });
  return counts;
}

Number moved(const Statement& s, const Elements& a, const Elements& b, const Shape& index) {
  if (s.op == Op::broadcast) return a.at(index);
  auto along = [&](const Elements& source, int64_t k) { return source.at(with(index, s.axis, k)); };
  const int64_t k = index[s.axis], extent = a.type.shape[s.axis];
  switch (s.op) {
    case Op::slice: return along(a, s.numbers[0] + k * s.numbers[2]);
    case Op::flip: return along(a, extent - 1 - k);
    case Op::concat: return k < extent ? along(a, k) : along(b, k - extent);
    case Op::take: return b.at(index) >= 0 && b.at(index) < extent ? along(a, static_cast<int64_t>(b.at(index))) : 0;
    default:
      Shape source = index;
      for (int axis = 0; axis < index.rank(); ++axis) source[s.numbers[axis]] = index[axis];
      return a.at(source);
  }
}

}  // namespace

Elements::Elements(const Type& type, const std::function<Number(const Shape&)>& element) : type(type) {
  values.reserve(type.shape.elements());
  for_each_index(type.shape, [&](const Shape& index) { values.push_back(element(index)); });
}

size_t Elements::position(const Shape& index) const {
  const int64_t* coordinate = index.end() - type.shape.rank();
  size_t position = 0;
  for (int64_t extent : type.shape) {
    position = position * extent + (extent == 1 ? 0 : *coordinate);
    ++coordinate;
  }
  return position;
}

Elements compute(const Statement& s, const std::vector<const Elements*>& operands) {
  if (s.op == Op::arange) return {s.type, [](const Shape& index) { return index[0]; }};
  const Elements &a = *operands[0], &b = *operands[operands.size() > 1], &c = *operands.back();
  auto as = [](DType dtype, const Elements& x, const Shape& i) { return converted(x.at(i), x.type.dtype, dtype); };
  const DType dtype = s.type.dtype;

  if (s.op == Op::assume && std::fmod(a.values[0], s.numbers[0]) != 0) throw Unspecified("a promise is broken");
  if (s.op <= Op::isnan) return {s.type, [&](const Shape& i) { return unary(s.op, a.at(i), a.type.dtype, dtype); }};
  if (s.op <= Op::greater_equal) {
    const DType common = s.op >= Op::equal ? promoted(a.type, b.type) : dtype;
    return {s.type, [&](const Shape& i) { return binary(s.op, as(common, a, i), as(common, b, i), common); }};
  }
  if (s.op == Op::where) return {s.type, [&](const Shape& i) { return as(dtype, a.at(i) != 0 ? b : c, i); }};
  if (s.op == Op::reshape) return {s.type, [next = a.values.begin()](const Shape&) mutable { return *next++; }};
  if (s.op <= Op::take) return {s.type, [&](const Shape& i) { return moved(s, a, b, i); }};
  if (s.op <= Op::argtopk) return along_axis(s, a);
  return s.op == Op::histogram ? histogram(s.type, a, b) : product(s, a, b, c);
}

}  // namespace inlay::fuzz

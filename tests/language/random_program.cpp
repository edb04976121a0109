// Each operation of a random program is stated twice: on tiles, and for one element of a host array.
#include "language/random_program.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

namespace inlay::test {
namespace {

constexpr int64_t max_elements = 8192;
constexpr int wrapped_bound = 8;

/// The integers up to this are exact.
double exact_limit(DType dtype) { return dtype == i8 ? 127 : size_of(dtype) == 2 ? 256 : 0x1p24; }

double broadcast_at(const Array& array, const Shape& index) {
  Shape at = array.shape;
  for (int axis = -at.rank(); axis < 0; ++axis) at[axis] = at[axis] == 1 ? 0 : index[axis];
  return array[at];
}

Shape with(Shape shape, int axis, int64_t entry) {
  shape[axis] = entry;
  return shape;
}

std::string name_of(const RandomProgram::Register& x) { return "r" + std::to_string(x.id); }

}  // namespace

RandomProgram::RandomProgram(unsigned seed) : engine_(seed), for_matrix_units_(below(2) == 0) {
  const int64_t rows = for_matrix_units_ ? one_of({64, 128, 192}) : any_extent(1);
  load({rows, any_extent(rows)}, any_input());
  for (int count = 3 + below(4); count > 0; --count) any_operation();
}

void RandomProgram::trace(const Steps& steps, Traced& state) {
  for (const Step& step : steps) step.trace(state);
}

void RandomProgram::evaluate(const Steps& steps, Evaluated& state) {
  for (const Step& step : steps) step.evaluate(state);
}

auto RandomProgram::add(const std::string& name, Register result, const std::vector<Register>& operands,
                        TileFunction traced, ElementFunction element) -> Register {
  result.id = ids_++;
  largest_tile_ = std::max(largest_tile_, result.shape.elements());
  listing_ += std::string(2 * depth_, ' ') + name_of(result) + ": " + to_string(result.dtype) +
              to_string(result.shape) + " = " + name;
  for (const Register& operand : operands) {
    listing_ += " " + name_of(operand);
    std::erase_if(unused_, [&](const Register& x) { return x.id == operand.id; });
  }
  listing_ += "\n";
  steps_.push_back({[=](Traced& state) {
                      Tiles tiles;
                      for (const Register& operand : operands) tiles.push_back(state.registers.at(operand.id));
                      state.registers.emplace(result.id, traced(tiles, state).to(result.dtype));
                    },
                    [=](Evaluated& state) {
                      Arrays arrays;
                      for (const Register& operand : operands) arrays.push_back(state.registers.at(operand.id));
                      state.registers.insert_or_assign(
                          result.id, Array(result.shape, [&](const Shape& i) { return element(i, arrays, state); }));
                    }});
  visible_.push_back(result);
  unused_.push_back(result);
  return result;
}

auto RandomProgram::move(const std::string& name, const Register& x, const Shape& shape,
                         std::function<Tile(Tile)> traced, std::function<Shape(Shape)> source) -> Register {
  return add(
      name, {0, shape, x.dtype, x.bound}, {x}, [=](const Tiles& t, auto&) { return traced(t[0]); },
      [=](const Shape& i, const Arrays& a, auto&) { return a[0][source(i)]; });
}

int64_t RandomProgram::any_extent(int64_t others) {
  if (for_matrix_units_ && others * 8 <= max_elements) {
    return std::min<int64_t>(one_of({16, 16, 32, 48, 64, 64, 64, 128}), max_elements / others / 8 * 8);
  }
  const int64_t extent = one_of({1, 2, 3, 7, 8, 12, 16, 16, 24, 32, 32, 33, 40, 64, 64, 64, 96, 128});
  return extent * others <= max_elements ? extent : any_extent(others);
}

auto RandomProgram::any_register() -> Register {
  return below(3) > 0 ? visible_.back() : visible_[below(std::ssize(visible_))];
}

auto RandomProgram::any_operation() -> Register {
  const Register x = any_register();
  if (for_matrix_units_ && below(2) == 0) return depth_ < 2 && below(2) == 0 ? controlled(x) : multiplied(x);
  switch (below(depth_ < 2 ? 13 : 11)) {
    case 0:
    case 1: return combined(x, partner_of(x));
    case 2: return masked(x);
    case 3: return converted(x, one_of({i8, i32, i64, f16, bf16, f32}));
    case 4: return below(2) == 0 ? reduced(x) : combined(x, reduced(x));
    case 5:
    case 6: return moved(x);
    case 7: return joined(x);
    case 8:
    case 9: return multiplied(x);
    case 10: return stored(x);
    default: return controlled(x);
  }
}

auto RandomProgram::load(const Shape& shape, int input) -> Register {
  if (shape.rank() != 2) return reshaped(load({shape.elements() / shape[-1], shape[-1]}, input), shape);
  if (below(4) == 0) {
    return move(
        "t", load({shape[1], shape[0]}, input), shape, [](Tile t) { return t.t(); },
        [](Shape i) { return Shape{i[1], i[0]}; });
  }
  const bool is_plain = for_matrix_units_ && below(4) > 0;
  const int row = one_of({0, 0, 0, 5, -3}), column = is_plain ? 0 : one_of({0, 0, 8, 5, -8}),
            fill = !is_plain && below(3) == 0;
  const int row_step = one_of({0, 3, 16}), column_step = one_of({0, 16});
  return add(
      "load at " + to_string({row, column}) + " + i " + to_string({row_step, column_step}) + " fill " +
          std::to_string(fill),
      {0, shape, input_dtypes[input], input_bound}, {},
      [=](auto&, const Traced& s) {
        return s.inputs[input].load({row + s.index * row_step, column + s.index * column_step}, shape, fill);
      },
      [=](const Shape& i, auto&, const Evaluated& s) {
        return s.inputs[input].at({i[0] + row + s.index * row_step, i[1] + column + s.index * column_step}, fill);
      });
}

auto RandomProgram::converted(Register x, DType dtype) -> Register {
  if (x.bound > exact_limit(dtype)) x = wrapped(x);
  if (x.dtype == dtype) return x;
  return add(
      "to", {0, x.shape, dtype, x.bound}, {x}, [](const Tiles& t, auto&) { return t[0]; },
      [](const Shape& i, const Arrays& a, auto&) { return a[0][i]; });
}

auto RandomProgram::wrapped(const Register& x) -> Register {
  if (x.bound <= wrapped_bound) return x;
  return add(
      "wrap", {0, x.shape, x.dtype, wrapped_bound}, {x}, [](const Tiles& t, auto&) { return (t[0].to(i32) & 15) - 8; },
      [](const Shape& i, const Arrays& a, auto&) { return (static_cast<int>(a[0][i]) & 15) - 8; });
}

/// Something that broadcasts to `x`.
auto RandomProgram::partner_of(const Register& x) -> Register {
  for (const Register& other : visible_) {
    if (other.id != x.id && other.shape == x.shape && below(2) == 0) return other;
  }
  return load(below(2) == 0 ? x.shape : with(x.shape, below(x.shape.rank()), 1), any_input());
}

/// `y` broadcasts to `x`.
auto RandomProgram::combined(Register x, Register y) -> Register {
  const int kind = below(3);
  const DType dtype = is_float(x.dtype) ? f32 : i32;
  if ((x.bound + 1) * (y.bound + 1) > exact_limit(dtype)) {
    x = wrapped(x);
    y = wrapped(y);
  }
  return add(
      std::array{"minus", "times", "max"}[kind], {0, x.shape, dtype, kind == 1 ? x.bound * y.bound : x.bound + y.bound},
      {x, y},
      [=](const Tiles& t, auto&) {
        const Tile a = t[0].to(dtype), b = t[1].to(dtype);
        return kind == 0 ? a - b : kind == 1 ? a * b : max(a, b);
      },
      [=](const Shape& i, const Arrays& arrays, auto&) {
        const double a = arrays[0][i], b = broadcast_at(arrays[1], i);
        return kind == 0 ? a - b : kind == 1 ? a * b : std::max(a, b);
      });
}

auto RandomProgram::masked(const Register& x) -> Register {
  const int limit = one_of({0, 5, 40, 300}), slope = one_of({-1, 0, 1});
  Shape column = x.shape;
  for (int axis = 1; axis < column.rank(); ++axis) column[axis] = 1;
  return add(
      "mask " + to_string({slope, limit}), {0, x.shape, x.dtype, std::max(x.bound, 1.0)}, {x},
      [=](const Tiles& t, const Traced& s) {
        return where(arange(x.shape[-1]) + slope * arange(column[0]).reshape(column) < limit + 20 * s.index, t[0], -1);
      },
      [=](const Shape& i, const Arrays& a, const Evaluated& s) {
        return i[-1] + slope * i[0] < limit + 20 * s.index ? a[0][i] : -1;
      });
}

auto RandomProgram::reduced(Register x) -> Register {
  const int kind = below(3), axis = below(x.shape.rank());
  const int64_t extent = x.shape[axis];
  if (x.bound * extent > exact_limit(f32)) x = wrapped(x);
  const Register results[] = {{0, {}, f32, x.bound * extent}, x, {0, {}, i32, static_cast<double>(extent)}};
  return add(
      std::array{"sum", "max", "argmin"}[kind], {0, with(x.shape, axis, 1), results[kind].dtype, results[kind].bound},
      {x},
      [=](const Tiles& t, auto&) {
        return kind == 0 ? t[0].sum(axis) : kind == 1 ? t[0].max(axis) : t[0].argmin(axis);
      },
      [=](const Shape& i, const Arrays& a, auto&) {
        double sum = 0, top = -inf, bottom = inf, position = 0;
        for (int64_t k = 0; k < extent; ++k) {
          const double value = a[0][with(i, axis, k)];
          sum += value;
          top = std::max(top, value);
          if (value < bottom) position = k;
          bottom = std::min(bottom, value);
        }
        return kind == 0 ? sum : kind == 1 ? top : position;
      });
}

auto RandomProgram::reshaped(const Register& x, const Shape& shape) -> Register {
  if (shape == x.shape) return x;
  return add(
      "reshape", {0, shape, x.dtype, x.bound}, {x}, [=](const Tiles& t, auto&) { return t[0].reshape(shape); },
      [=](const Shape& i, const Arrays& a, auto&) {
        int64_t position = 0;
        for (int axis = 0; axis < shape.rank(); ++axis) position = position * shape[axis] + i[axis];
        return a[0].values[position];
      });
}

auto RandomProgram::moved(const Register& x) -> Register {
  const int axis = below(x.shape.rank()), other = (axis + 1) % x.shape.rank();
  const int64_t extent = x.shape[axis];
  auto swapped = [=](Shape shape) { return with(with(shape, axis, shape[other]), other, shape[axis]); };
  switch (below(4)) {
    case 0: {
      Shape order;
      while (order.rank() < x.shape.rank()) order.push_back(order.rank());
      return move(
          "permute " + to_string(swapped(order)), x, swapped(x.shape),
          [=](Tile t) { return t.permute(swapped(order)); }, swapped);
    }
    case 1: {
      const int step = one_of({1, 1, 2, -1}), begin = below(2) == 0 ? below(extent) : step > 0 ? 0 : extent - 1;
      const int64_t end = step < 0 ? -1 : below(2) == 0 ? extent : begin + cdiv(extent - begin, 2);
      return move(
          "slice " + to_string({axis, begin, end, step}), x, with(x.shape, axis, cdiv(end - begin, step)),
          [=](Tile t) { return t.slice(axis, begin, end, step); },
          [=](Shape i) { return with(i, axis, begin + i[axis] * step); });
    }
    default: {
      if (extent == 1) {
        const Shape shape = with(x.shape, axis, any_extent(x.shape.elements()));
        return move(
            "broadcast", x, shape, [=](Tile t) { return t.broadcast(shape); },
            [=](Shape i) { return with(i, axis, 0); });
      }
      Shape shape;
      int64_t rest = x.shape.elements();
      for (int axes = below(3); axes > 0; --axes) {
        shape.push_back(std::gcd(rest, any_extent(1)));
        rest /= shape[-1];
      }
      shape.push_back(rest);
      return reshaped(x, shape);
    }
  }
}

auto RandomProgram::joined(const Register& x) -> Register {
  if (2 * x.shape.elements() > max_elements) return moved(x);
  const int axis = below(x.shape.rank());
  const int64_t extent = x.shape[axis], more = below(2) == 0 ? extent : 1 + below(extent);
  const Register y = converted(load(with(x.shape, axis, more), any_input()), x.dtype);
  return add(
      "concat", {0, with(x.shape, axis, extent + more), x.dtype, std::max(x.bound, y.bound)}, {x, y},
      [=](const Tiles& t, auto&) { return concat(t, axis); },
      [=](const Shape& i, const Arrays& a, auto&) {
        return i[axis] < extent ? a[0][i] : a[1][with(i, axis, i[axis] - extent)];
      });
}

/// `x` on either side of a product.
auto RandomProgram::multiplied(const Register& x) -> Register {
  const int input = any_input();
  const Register mine =
      converted(wrapped(reshaped(x, {x.shape.elements() / x.shape[-1], x.shape[-1]})), input_dtypes[input]);
  const int64_t extent = any_extent(std::max(mine.shape[0], mine.shape[1]));
  if (below(3) > 0) return product(mine, load({mine.shape[1], extent}, input), {});
  return product(load({extent, mine.shape[0]}, input), mine, {});
}

auto RandomProgram::product(const Register& a, const Register& b, const std::optional<Register>& acc) -> Register {
  const int64_t depth = a.shape[1], columns = b.shape[1];
  std::vector<Register> operands = {a, b};
  if (acc) operands.push_back(*acc);
  return add(
      "dot", {0, {a.shape[0], columns}, f32, a.bound * b.bound * depth + (acc ? acc->bound : 0)}, operands,
      [=](const Tiles& t, auto&) { return dot(t[0], t[1], acc ? t[2] : Tile(0)); },
      [=](const Shape& i, const Arrays& m, auto&) {
        double sum = acc ? m[2][i] : 0;
        const double *row = &m[0].values[i[0] * depth], *column = &m[1].values[i[1]];
        for (int64_t k = 0; k < depth; ++k) sum += row[k] * column[k * columns];
        return sum;
      });
}

/// Overwrites part of an input, which loads before and after may read too.
auto RandomProgram::stored(const Register& x) -> Register {
  const Register matrix = reshaped(x, {x.shape.elements() / x.shape[-1], x.shape[-1]});
  const int input = any_input(), row = one_of({0, 0, 7, -3}), column = one_of({0, 0, 16, 5});
  listing_ += std::string(2 * depth_, ' ') + "store " + name_of(matrix) + " in " + to_string(input_dtypes[input]) +
              " at " + to_string({row, column}) + " + i [8, 0]\n";
  auto traced = [=](Traced& state) {
    const Tile values = clamp(state.registers.at(matrix.id), -input_bound, input_bound);
    state.inputs[input].store({row + 8 * state.index, column}, values);
  };
  auto evaluated = [=](Evaluated& state) {
    const Array& values = state.registers.at(matrix.id);
    for (const Shape& i : indices_of(matrix.shape)) {
      const Shape at = {i[0] + row + 8 * state.index, i[1] + column};
      if (state.inputs[input].contains(at))
        state.inputs[input][at] = std::clamp<double>(values[i], -input_bound, input_bound);
    }
  };
  steps_.push_back({traced, evaluated});
  return matrix;
}

/// A loop or a branch that carries a copy of `x`.
auto RandomProgram::controlled(const Register& x) -> Register {
  const bool is_loop = below(3) > 0, accumulates = x.shape.rank() == 2 && below(2) == 0;
  const int trips = one_of({0, 1, 2, 3}), parity = below(2);
  Register carried =
      move("copy", accumulates ? converted(wrapped(x), f32) : wrapped(x), x.shape, std::identity(), std::identity());
  carried.bound = visible_.back().bound = accumulates ? 0x1p17 : wrapped_bound;
  unused_.back() = carried;
  listing_ +=
      std::string(2 * depth_++, ' ') +
      (is_loop ? "for i in range(i + " + std::to_string(trips) + ")" : "when i % 2 == " + std::to_string(parity)) +
      "\n";

  const Steps outer = std::exchange(steps_, {});
  const std::vector<Register> visible = visible_, unused = unused_;
  Register next = carried;
  if (accumulates) {
    const int input = any_input();
    const int64_t depth = any_extent(std::max(x.shape[0], x.shape[1]));
    const Register a = load({x.shape[0], depth}, input);
    next = product(a, load({depth, x.shape[1]}, input), carried);
  } else {
    for (int count = below(3); count > 0; --count) next = any_operation();
    // Whatever shape the body has reached, all of it bears on the carried value.
    if (next.shape.elements() != x.shape.elements())
      next = combined(carried, reduced(reshaped(next, {next.shape.elements()})));
    const Register partner = partner_of(carried);
    next = converted(wrapped(combined(reshaped(next, x.shape), partner)), carried.dtype);
  }
  listing_ += std::string(2 * depth_--, ' ') + name_of(carried) + " = " + name_of(next) + "\n";
  const Steps body = std::exchange(steps_, outer);
  visible_ = visible;
  unused_ = unused;

  auto traced = [=](Traced& state) {
    auto run = [&](const Tile& index) {
      Traced inner = {state.inputs, index, state.registers};
      trace(body, inner);
      state.registers.at(carried.id) = inner.registers.at(next.id);
    };
    if (!is_loop) return when(state.index % 2 == parity, [&] { run(state.index); });
    for (Tile index : range(state.index + trips)) run(index);
  };
  auto evaluated = [=](Evaluated& state) {
    const int64_t outer_index = state.index;
    for (int64_t trip = 0; trip < (is_loop ? outer_index + trips : outer_index % 2 == parity); ++trip) {
      if (is_loop) state.index = trip;
      evaluate(body, state);
      state.registers.at(carried.id) = state.registers.at(next.id);
    }
    state.index = outer_index;
  };
  steps_.push_back({traced, evaluated});
  return carried;
}

}  // namespace inlay::test

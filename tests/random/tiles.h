// What the language's operations give for whole tiles, an element at a time.
#pragma once

#include "random/program.h"

namespace inlay::fuzz {

/// A tile or a number, in row-major order.
struct Elements {
  Elements() = default;
  Elements(const Type& type, const std::function<Number(const Shape&)>& element);

  /// The index may be one of any shape that this tile broadcasts to.
  Number at(const Shape& index) const { return values[position(index)]; }
  size_t position(const Shape& index) const;

  Type type;
  Numbers values;
};

/// Any operation from `full` to `dot_tf32`.
Elements compute(const Statement& statement, const std::vector<const Elements*>& operands);

}  // namespace inlay::fuzz

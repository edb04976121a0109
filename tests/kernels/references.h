// How each op's reference is held against PyTorch.
#pragma once

#include <cmath>

#include "support/array.h"

namespace inlay::test {

/// The inputs that torch_values.py uses.
inline Array wave(const Shape& shape, int phase) {
  return Array::counting(shape).map([&](double i) { return 2 * std::sin(0.7 * i * i + phase); });
}

::testing::AssertionResult agrees(const Array& got, const auto& torch) {
  return matches(got, {got.shape, {std::begin(torch), std::end(torch)}}, {.absolute = 1e-11});
}

}  // namespace inlay::test

// What attention computes, stated plainly in `double`, and how each op's reference is held against PyTorch.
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

struct Attended {
  Array out, lse;
};

/// On [batch, length, head, size]. With a narrower `dtype` than `f64`, it is the plain attention whose error the op is
/// measured by: scores, probabilities and outputs are held in that dtype, and sums in `f32`.
Attended reference_attention(const Array& q, const Array& k, const Array& v, bool causal, double scale,
                             DType dtype = f64);

}  // namespace inlay::test

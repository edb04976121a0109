// What each op computes, stated plainly in `double`.
#pragma once

#include <inlay/ops/optimizer.h>

#include <optional>

#include "support/array.h"

namespace inlay::test {

struct Normalized {
  Array out, mean, rstd;
};

Normalized reference_layer_norm(const Array& x, const std::optional<Array>& weight, const std::optional<Array>& bias,
                                double eps);

/// One parameter and its state. It is rounded to its dtype after each step, as storing it does.
struct ReferenceAdamW {
  ReferenceAdamW(const Array& start, DType dtype)
      : parameter(start), m(Array::full(start.shape, 0)), v(m), top(m), dtype(dtype) {}

  void step(const Array& gradient, const ops::AdamW& rule);

  Array parameter, m, v, top;
  DType dtype;
  int steps = 0;
};

struct Attended {
  Array out, lse;
};

/// On [batch, length, head, size]. With a narrower `dtype` than `f64`, it is the plain attention whose error the op is
/// measured by: scores, probabilities and outputs are held in that dtype, and sums in `f32`.
Attended reference_attention(const Array& q, const Array& k, const Array& v, bool causal, double scale,
                             DType dtype = f64);

}  // namespace inlay::test

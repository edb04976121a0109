// What the normalization ops compute, stated plainly in `double`.
#pragma once

#include "support/array.h"

namespace inlay::test {

/// An input that the op is not given is 1 or 0 throughout.
struct NormInputs {
  bool is_rms;
  double eps;
  Array x, weight, bias, input_bias, residual;
  Array dropout;  ///< What each element is multiplied by.
};

struct Normalized {
  Array out, mean, rstd, sum;
};

struct Differentiated {
  Array dx, dweight, dbias, dinput_bias, dresidual;
};

Normalized reference_norm(const NormInputs& in);
Differentiated reference_norm_backward(const NormInputs& in, const Normalized& saved, const Array& grad_out,
                                       const Array& grad_sum);

}  // namespace inlay::test

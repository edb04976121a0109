// The last step of a gradient that several jobs have a share in: adding up their parts, in a fixed order.
#pragma once

#include "attention/call.h"

namespace inlay::ops::attending {

struct Parts {
  Tensor stack;  ///< `f32`, with one more axis than the result, which comes first. Its rows may be longer.
  Tensor result;
  bool is_added_to = false;  ///< Whether the stack must start as zeros.
  Scalar factor = 1.0f;
};

/// One launch for all of them, which raises the call's alarm.
void sum_parts(const Call& call, const std::vector<Parts>& all);

/// Sums `terms`, which are like `lse`, into a `result` that broadcasts to `[batch, head]`.
void sum_over_queries(const Call& call, const Tensor& terms, const Tensor& result);

}  // namespace inlay::ops::attending

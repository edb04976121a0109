// Small kernels that work on whole tensors' norms: they finish what a pass has measured, and clip by it.
// Each works on the tensors of a list, as tensor_list.h has it.
#pragma once

#include <inlay/ops/optimizer.h>

namespace inlay::ops {

/// How many earlier norms a percentile is taken of.
constexpr int history_length = 100;

/// Each row of `norms` gets, for each tensor, the root of its pieces' sum in that row of `partials`.
void finish_norms(const Tensor& list, const Tensor& partials, const Tensor& norms, const Stream& stream);

/// `total` gets the norm of the tensors' `norms`, or `as_flag` whether it is not 0.
void combine_norms(const Tensor& list, const Tensor& norms, const Tensor& total, bool as_flag, const Stream& stream);

struct Clipping {
  Tensor norms, total;  ///< Of the gradients.
  double max_total;     ///< Or 0.
  int percentile;
  std::optional<Tensor> history;  ///< `f32[tensors, history_length]`, which gets the new norms.
  Tensor counts;
  std::optional<Tensor> found_inf;
};

/// `scales` gets what each tensor's gradient is to be multiplied by.
void find_clip_scales(const Tensor& list, const Clipping& clipping, const Tensor& scales, const Stream& stream);

}  // namespace inlay::ops

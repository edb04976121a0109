// Small kernels that work on whole tensors' norms: they finish what a pass has measured, and clip by it.
#pragma once

#include <inlay/ops/optimizer.h>

#include "optimizer/table.h"

namespace inlay::ops {

/// How many earlier norms a percentile is taken of.
constexpr int history_length = 100;

/// A *tensor list* lists the tensors that take part in a step. On the device, it is `i64[tensors,
/// tensor_list_columns]`.
constexpr int tensor_list_columns = 3;
void add_to_tensor_list(std::vector<int64_t>& tensor_list, const ParameterEntry& entry);

/// Each row of `norms` gets, for each tensor, the root of its pieces' sum in that row of `partials`.
void finish_norms(const Tensor& tensor_list, const Tensor& partials, const Tensor& norms, const Stream& stream);

/// `total` gets the norm of the tensors' `norms`, or `as_flag` whether it is not 0.
void combine_norms(const Tensor& tensor_list, const Tensor& norms, const Tensor& total, bool as_flag,
                   const Stream& stream);

struct Clipping {
  Tensor norms, total;  ///< Of the gradients.
  double max_total;     ///< Or 0.
  int percentile;
  std::optional<Tensor> history;  ///< `f32[tensors, history_length]`, which gets the new norms.
  Tensor counts;
  std::optional<Tensor> found_inf;
};

/// `scales` gets what each tensor's gradient is to be multiplied by.
void find_clip_scales(const Tensor& tensor_list, const Clipping& clipping, const Tensor& scales, const Stream& stream);

}  // namespace inlay::ops

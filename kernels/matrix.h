// Tensors of any rank as matrices, for kernels that only know those.
#pragma once

#include <inlay/tensor.h>

#include <functional>
#include <optional>

#include "axes.h"

namespace inlay::ops {

/// The first `leading` axes as the rows and the others as the columns, if the strides allow it.
inline std::optional<Tensor> matrix_view(const Tensor& tensor, int leading) {
  Shape extents[2], strides[2];
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    extents[axis >= leading].push_back(tensor.shape()[axis]);
    strides[axis >= leading].push_back(tensor.strides()[axis]);
  }
  const bool merges =
      merged_axes(extents[0], {&strides[0]}).rank() + merged_axes(extents[1], {&strides[1]}).rank() == 2;
  if (!merges && tensor.elements() > 0) return std::nullopt;
  return tensor.reshape({extents[0].elements(), extents[1].elements()});
}

/// Likewise, or else a copy.
inline Tensor as_matrix(const Tensor& tensor, int leading, const Stream& stream) {
  const std::optional<Tensor> view = matrix_view(tensor, leading);
  return view ? *view : *matrix_view(tensor.clone(stream), leading);
}

/// Lets `write` fill `out` as a matrix, by way of a copy if it is none.
inline void write_as_matrix(const Tensor& out, int leading, const Stream& stream,
                            const std::function<void(const Tensor&)>& write) {
  if (const std::optional<Tensor> view = matrix_view(out, leading)) return write(*view);
  const Tensor whole = Tensor::empty(out.shape(), out.dtype(), out.device(), stream);
  write(*matrix_view(whole, leading));
  out.copy_from(whole, stream);
}

}  // namespace inlay::ops

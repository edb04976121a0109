// Rows that start at multiples of 16 bytes, from which TMA and cp.async feed tensor cores.
#pragma once

#include <inlay/inlay.h>

#include <cstdint>

namespace inlay::ops {

constexpr int64_t row_alignment = 16;

inline bool has_aligned_rows(const Tensor& tensor) {
  const Shape &shape = tensor.shape(), &strides = tensor.strides();
  const int64_t size = size_of(tensor.dtype());
  bool is_aligned = strides[-1] == 1 && reinterpret_cast<uintptr_t>(tensor.data()) % row_alignment == 0;
  for (int axis = 0; axis < shape.rank() - 1; ++axis)
    is_aligned &= shape[axis] == 1 || strides[axis] * size % row_alignment == 0;
  return is_aligned;
}

inline Tensor copy_with_aligned_rows(const Tensor& tensor, const Stream& stream) {
  const int64_t width = tensor.shape()[-1], run = row_alignment / size_of(tensor.dtype());
  Shape padded = tensor.shape();
  padded[-1] = cdiv(width, run) * run;
  const Tensor copy = Tensor::empty(padded, tensor.dtype(), tensor.device(), stream).slice(-1, 0, width);
  copy.copy_from(tensor, stream);
  return copy;
}

}  // namespace inlay::ops

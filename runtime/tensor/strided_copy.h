// The one kernel that the runtime has of its own.
#pragma once

#include <inlay/tensor.h>

namespace inlay::runtime {

/// Copies and converts, for any strides. The tensors have one shape and device, are not empty and do not overlap.
void strided_copy(const Tensor& to, const Tensor& from, const Stream& stream);

}  // namespace inlay::runtime

// The kernels that the benchmark measures beside the library's ops.
#pragma once

#include <inlay/inlay.h>

/// Defined in examples/first_program.cpp.
extern inlay::Kernel<void(inlay::View q, inlay::View k, inlay::View v, inlay::View out, int head_size, bool causal)>
    attention;

namespace bench {

/// c = a b^T
void matmul(const inlay::Tensor& a, const inlay::Tensor& b, const inlay::Tensor& c, const inlay::Stream& stream);

/// Adds 1 to each `f32` element of `x`, `times` times over, with a launch for each, and waits.
void increment(const inlay::Tensor& x, int times);

/// The same through the CUDA driver alone.
void increment_bare(const inlay::Tensor& x, int times);

}  // namespace bench

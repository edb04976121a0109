// What the forward and the backward pass have in common: the checks of their inputs, and the dropout.
#pragma once

#include <inlay/ops/normalization.h>

#include "arguments.h"
#include "dropout/seed.h"
#include "normalization/rows.h"

namespace inlay::ops {

/// Whether the mean is subtracted.
enum class Norm { layer, rms };

void check_inputs(Arguments& arguments, const Tensor& x, const MaybeTensor& weight, const MaybeTensor& bias,
                  const NormOptions& options);

inline bool is_fused(const NormOptions& options) {
  return options.dropout > 0 || options.input_bias || options.residual;
}

inline DType dtype_of_sum(const Tensor& x, const NormOptions& options) {
  return options.residual ? options.residual->dtype() : x.dtype();
}

/// The argument for a kernel's parameter `Tiles dropout`. It is empty if nothing is dropped. `device_seed` follows it.
std::vector<Scalar> dropout_argument(const NormOptions& options);

/// A kernel's `dropout` with its `device_seed` added to the seed.
Tiles seeded(Tiles dropout, const MaybeView& device_seed);

/// `values` are the block's from `column` on, which is a multiple of 8.
Tile drop_out(const Tile& values, const Tiles& dropout, const RowBlock& block, const Tile& column);

}  // namespace inlay::ops

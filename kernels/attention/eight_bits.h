// Attention on f8 tensors: their scales, and the order in which tensor cores take f8 weights and values.
//
// Those take an f8 operand only along its contiguous axis, so the values are transposed beforehand. And a thread holds
// two neighbouring scores, but must give four neighbouring weights. So the keys of both operands are reordered in
// sixteens, which for the weights only renames registers.
#pragma once

#include "attention/jobs.h"

namespace inlay::ops::attending {

/// The call's numbers, with the scales of a job's queries and keys multiplied in.
Tiles with_scales(const Context& context, const Job& job);

/// A job's results times the scale of its values.
Tile scale_values(const Context& context, const Job& job, const Tile& results);

/// Launches a kernel that makes `v` into `[head, size, padded keys]`, for `multiply_in_f8`.
Tensor transpose_values(Call call, const Tensor& v);

/// Adds to `sums` the product of the `weights` and the block of `transposed` values from key `j` on.
Tile multiply_in_f8(const Job& job, const Tile& weights, const View& transposed, const Tile& j, const Tile& sums);

}  // namespace inlay::ops::attending

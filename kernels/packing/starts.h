// What the encoder needs of packing, beyond the public ops.
#pragma once

#include <inlay/ops/packing.h>

namespace inlay::ops {

/// Tokens and places are numbered in `i32`.
inline constexpr int64_t max_tokens = INT32_MAX;

/// Like `prefix_sums`, where no sequence is over `longest` and all together are not over `most`. Lengths that break
/// this fail the next synchronization, and are cut.
Tensor starts_within(const Tensor& lengths, int64_t longest, int64_t most, const Stream& stream);

/// Row r of the matrix `out` becomes row `rows[r]` of `source`, or zeros if there is none.
void gather_rows(const Tensor& source, const Tensor& rows, const Tensor& out, const Stream& stream);

/// Zeroes the rows of `matrix` from `first` on, which is an integer scalar on the device.
void clear_rows(const Tensor& matrix, const Tensor& first, const Stream& stream);

/// Like `pool` into `out`, of any float dtype, but leaves out the first `skipped` rows of each sequence.
void pool_rows(const Tensor& packed, const Tensor& starts, int64_t skipped, Pooling pooling, const Tensor& out,
               const Stream& stream);

/// Scales each row of an `f32` matrix to length 1.
void normalize_rows(const Tensor& matrix, const Tensor& out, const Stream& stream);

}  // namespace inlay::ops

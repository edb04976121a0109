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

}  // namespace inlay::ops

// Forms of `attention` for the ops that call it many times in a row.
#pragma once

#include <inlay/ops/attention.h>

namespace inlay::ops::attending {

/// For calls that differ only in the values of `q`, `k` and `v`, as a model's layers do. The first one leaves its
/// `list` of jobs for the others. Rows outside all packed sequences are left as they are.
AttentionResult attend_again(const Tensor& q, const Tensor& k, const Tensor& v, const AttentionOptions& options,
                             std::optional<Tensor>& list);

/// Merges with the `earlier` result of `q` for other keys, without a pass of its own through memory. `options` has no
/// masks but `causal`, and has an `out`, which may be `f32`, and an `lse`. Both may be the earlier ones.
void attend_further(const AttentionResult& earlier, const Tensor& q, const Tensor& k, const Tensor& v,
                    const AttentionOptions& options);

/// For a caller that takes its queries in parts: how many of the rows of `q`, which is one sequence, leave the fewest
/// SMs idle at the end of a call.
int64_t rows_in_whole_waves(const Tensor& q, const Tensor& k, const Tensor& v, const AttentionOptions& options);

}  // namespace inlay::ops::attending

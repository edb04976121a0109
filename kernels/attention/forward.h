// The forward pass, for the ops that are made of it.
#pragma once

#include "attention/call.h"

namespace inlay::ops::attending {

/// Checks or makes the tensors of a result, and that the `call` has scales only for inputs of f8.
AttentionResult make_result(Arguments& arguments, const Call& call, const Tensor& q, const Tensor& k, const Tensor& v);

/// Launches all that a `call` whose tiles are chosen needs.
void attend(Call& call, Tensor q, Tensor k, Tensor v, const AttentionResult& result);

/// For calls that share a `list`, as in `deal_like_others`. `options` has an `out` and an `lse`. There is no block mask
/// and no repair, so masked keys and values must be finite.
void attend_again(const Tensor& q, const Tensor& k, const Tensor& v, const AttentionOptions& options,
                  std::optional<Tensor>& list);

/// Allocates nothing, and merges with any `earlier` result of `q` for other keys without a pass of its own through
/// memory. `options` has no masks but `causal`, and has an `out`, which may be `f32`, and an `lse`. Both may be the
/// earlier ones.
void attend_further(const std::optional<AttentionResult>& earlier, const Tensor& q, const Tensor& k, const Tensor& v,
                    const AttentionOptions& options);

/// For a caller that takes its queries in parts: how many of the rows of `q`, which is one sequence, leave the fewest
/// SMs idle at the end of a call.
int64_t rows_in_whole_waves(const Tensor& q, const Tensor& k, const Tensor& v, const AttentionOptions& options);

}  // namespace inlay::ops::attending

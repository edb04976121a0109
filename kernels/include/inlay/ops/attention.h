// Scaled dot-product attention: forward, backward, and over a cache of keys and values.
#pragma once

#include <inlay/stream.h>
#include <inlay/tensor.h>
#include <inlay/view.h>

#include <concepts>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

namespace inlay::ops {

/// With e = keys - queries, query i sees the keys from i + e - left to i + e + right. -1 is no bound.
struct Window {
  int64_t left = -1, right = -1;
};

/// A user's elementwise lambda, traced into an op's kernels. As a last parameter it may take the views of the op's
/// `tables`. What it captures is constant, so each new captured value compiles again.
template <class... Parameters>
class UserFunction {
 public:
  using Tables = std::vector<View>;

  UserFunction() = default;
  UserFunction(std::invocable<Parameters..., const Tables&> auto body) : body_(std::move(body)) {}
  UserFunction(std::invocable<Parameters...> auto body)
      : body_([body](Parameters... tiles, const Tables&) -> Tile { return body(tiles...); }) {}

  explicit operator bool() const { return body_ != nullptr; }
  Tile operator()(Parameters... tiles, const Tables& tables) const { return body_(tiles..., tables); }

 private:
  std::function<Tile(Parameters..., const Tables&)> body_;
};

/// (score, batch, head, i, j) gives the new score. The score is `f32`; the others are `i32`, and broadcast to it.
///
///     [](Tile score, Tile, Tile, Tile i, Tile j) { return score + 0.01f * (j - i); }
using ScoreFunction = UserFunction<Tile, Tile, Tile, Tile, Tile>;

/// (batch, head, i, j) gives whether query i sees key j.
///
///     [](Tile, Tile, Tile i, Tile j, std::vector<View> ids) { return ids[0].gather({i}) == ids[0].gather({j}); }
using MaskFunction = UserFunction<Tile, Tile, Tile, Tile>;

/// A score is `scale q.k`, and then passes `softcap`, `alibi_slopes`, `bias` and `score`, in that order. A key is seen
/// if `causal`, `window`, a boolean `bias` and `mask` all allow it.
struct AttentionOptions {
  /// Aligned bottom right: with e = keys - queries, query i sees keys j <= i + e.
  bool causal = false;
  /// 1 / sqrt(head size) unless given.
  std::optional<double> scale = {};
  Window window = {};
  /// A score s becomes softcap tanh(s / softcap), unless this is 0.
  double softcap = 0;
  /// `[head]` or `[batch, head]`. Adds -slope |i + e - j|.
  std::optional<Tensor> alibi_slopes = {};
  /// Broadcasts to `[batch, head, queries, keys]`. Floats are added, and booleans say which keys are seen.
  std::optional<Tensor> bias = {};
  /// The share of the weights that is dropped. Which ones depends on (seed, batch, head, i, j) alone.
  double dropout = 0;
  uint64_t seed = 0;
  /// For packed `[tokens, head, size]` tensors: `i32[batch + 1]`, where each sequence starts and the last one ends.
  /// Without `k_starts`, the keys are packed like the queries.
  std::optional<Tensor> q_starts = {}, k_starts = {};
  ScoreFunction score = {};
  MaskFunction mask = {};
  /// What `score` and `mask` may read.
  std::vector<Tensor> tables = {};
  /// Makes the backward pass repeat bit for bit, as the forward pass always does.
  bool deterministic = false;
  Stream stream = {};

  // Where to put the results, instead of new tensors. They must not overlap the inputs.
  std::optional<Tensor> out = {}, lse = {};
  std::optional<Tensor> dq = {}, dk = {}, dv = {};
};

struct AttentionResult {
  Tensor out;  ///< Like `q`, with the head size of `v`.
  Tensor lse;  ///< `f32[batch, head, queries]`, or packed `[head, tokens]`: the logarithm of the sum of exp(score).
};

/// softmax(scores) v on `[batch, length, head, size]` tensors of one dtype: `f32`, `f16` or `bf16`. Head sizes go up
/// to 256, and the heads of `k` and `v` divide those of `q`. A query that sees no key gives 0, and an `lse` of -inf.
///
///     Tensor y = ops::attention(q, k, v, {.causal = true}).out;
AttentionResult attention(const Tensor& q, const Tensor& k, const Tensor& v, const AttentionOptions& options = {});

struct AttentionGradients {
  Tensor dq, dk, dv;
};

/// `result` and `options` are those of the forward pass.
///
///     auto [dq, dk, dv] = ops::attention_backward(grad_out, q, k, v, result, {.causal = true});
AttentionGradients attention_backward(const Tensor& grad_out, const Tensor& q, const Tensor& k, const Tensor& v,
                                      const AttentionResult& result, const AttentionOptions& options = {});

/// Fields mean what they do in `AttentionOptions`.
struct DecodeOptions {
  bool causal = false;
  std::optional<double> scale = {};
  Window window = {};
  double softcap = 0;
  std::optional<Tensor> alibi_slopes = {};
  /// `i32[batch, pages of a sequence]`. With it, the caches are `[pages, page size, head, size]`.
  std::optional<Tensor> page_table = {};
  /// How many programs share the keys of a sequence; 0 is as many as fill the device.
  int splits = 0;
  ScoreFunction score = {};
  MaskFunction mask = {};
  std::vector<Tensor> tables = {};
  Stream stream = {};
  std::optional<Tensor> out = {}, lse = {};
};

/// Attention of a few queries, `[batch, queries, head, size]`, to the first `lengths[b]` keys of each sequence's cache.
/// `lengths` is `i32[batch]`, and counts the queries' own keys. The caches are `[batch, capacity, head, size]`, or
/// paged.
///
///     Tensor y = ops::attention_decode(q, k_pages, v_pages, lengths, {.page_table = table}).out;
AttentionResult attention_decode(const Tensor& q, const Tensor& k_cache, const Tensor& v_cache, const Tensor& lengths,
                                 const DecodeOptions& options = {});

struct MergeOptions {
  Stream stream = {};
  std::optional<Tensor> out = {}, lse = {};
};

/// Attention to all the keys, from the results of the same queries for disjoint sets of them. `out` has the dtype of
/// the first part's, unless it is given. The result may overwrite a part.
///
///     auto [y, lse] = ops::merge_attention({on_shared_prefix, on_own_keys});
AttentionResult merge_attention(const std::vector<AttentionResult>& parts, const MergeOptions& options = {});

/// The same for parts that are stacked along a new first axis.
AttentionResult merge_attention(const Tensor& outs, const Tensor& lses, const MergeOptions& options = {});

}  // namespace inlay::ops

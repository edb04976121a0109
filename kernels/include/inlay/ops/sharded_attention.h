// Attention whose heads are divided among ranks, with its output projection.
#pragma once

#include <inlay/ops/communicator.h>
#include <inlay/ops/kv_cache.h>

namespace inlay::ops {

/// The range of heads that this rank works on.
struct HeadShard {
  /// Divides the heads among the ranks, which must all call this. It throws on every rank unless `heads` is a multiple
  /// of the number of ranks, and `key_heads` is a multiple or a divisor of it.
  static HeadShard of(Communicator& communicator, int64_t heads, int64_t key_heads);

  /// This rank's part of `[batch, length, head, size]` queries, of such keys or values, and of a projection's
  /// `[width, heads x size]` weight.
  Tensor of_queries(const Tensor& q) const { return q.slice(2, begin, end); }
  Tensor of_keys(const Tensor& k) const { return k.slice(2, key_begin, key_end); }
  Tensor of_weight(const Tensor& weight) const {
    return weight.slice(1, weight.shape()[1] / heads * begin, weight.shape()[1] / heads * end);
  }

  int64_t heads, begin, end, key_begin, key_end;
};

/// The options of `sharded_attention`. The first three mean what they do in `AttentionOptions`.
struct ShardedAttentionOptions {
  bool causal = false;
  std::optional<double> scale = {};
  double softcap = 0;
  std::optional<Tensor> bias = {};  ///< The projection's bias, which is added once, by rank 0.
  int tiles = 0;                    ///< Cuts the queries into at most this many tiles. 0 chooses by their number.

  /// Whether the ranks first compare their arguments. The host waits for that, and a graph cannot capture it.
  bool compares = true;
  Stream stream = {};
  std::optional<Tensor> out = {};  ///< Must be contiguous.
};

/// Tensor-parallel attention with its output projection. Each rank passes its own heads, and gets the sum over all
/// ranks of `linear(attention(q, k, v), weight)`, as `[batch, queries, width]`. The all-reduce of one tile of queries
/// overlaps the work on the next.
///
///     const auto shard = ops::HeadShard::of(communicator, 32, 8);
///     Tensor y = ops::sharded_attention(communicator, shard.of_queries(q), shard.of_keys(k), shard.of_keys(v),
///                                       shard.of_weight(weight), {.causal = true});
Tensor sharded_attention(Communicator& communicator, const Tensor& q, const Tensor& k, const Tensor& v,
                         const Tensor& weight, const ShardedAttentionOptions& options = {});

/// The same with this rank's keys and values in a cache. The work goes into the cache's stream. If `options` names
/// another, the work also keeps that stream's order.
Tensor sharded_attention(Communicator& communicator, const Tensor& q, KvCache& cache, const Tensor& weight,
                         const ShardedAttentionOptions& options = {});

}  // namespace inlay::ops

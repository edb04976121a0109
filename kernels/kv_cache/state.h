// Where a `KvCache` has its keys, and the two ways of attending to those on the host.
#pragma once

#include <inlay/inlay.h>
#include <inlay/ops/kv_cache.h>

#include "arguments.h"

namespace inlay::ops {

/// Both are `[batch, keys, head, size]`. In memory, the keys of one head are together.
struct KeysAndValues {
  KeysAndValues slice(int axis, int64_t begin, int64_t end) const {
    return {k.slice(axis, begin, end), v.slice(axis, begin, end)};
  }
  int64_t length() const { return k.shape()[1]; }

  Tensor k, v;
};

struct KvCache::State {
  KvCacheOptions options;
  Device device;
  int64_t length = 0;
  KeysAndValues resident = {}, spilled = {};

  /// Left out of the budget for what the ops allocate.
  int64_t spare_bytes = 0;

  // Only a cache that can spill has these.
  Stream copies = {};
  KeysAndValues staging[2] = {};  ///< A block of one head each.
  Tensor sums = {};               ///< `f32`, for the result of the blocks so far.
};

/// Queries that see all the resident keys. If they are `causal`, the last of them is at the last spilled key.
struct SpilledCall {
  const KvAttentionOptions& options;
  Tensor q;
  KeysAndValues spilled;
  AttentionResult result;
};

/// `attention_decode` to all of `keys`, whose partial results take no more than `room` bytes.
AttentionResult decode_within(int64_t room, const Tensor& q, const KeysAndValues& keys, DecodeOptions options);

void attend_on_cpu(const KvCache::State& cache, const SpilledCall& call);
void attend_streamed(const KvCache::State& cache, const SpilledCall& call, const Arguments& arguments);

}  // namespace inlay::ops

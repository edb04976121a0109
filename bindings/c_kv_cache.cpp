// The C API's KV cache. A cache keeps to one stream and a caller need not, so it has its own, which each call joins.
#include <inlay/ops/kv_cache.h>

#include "boundary.h"

using namespace inlay;
using namespace inlay::bindings;

struct InlayKvCache {
  ops::KvCache cache;
};

namespace {

/// What `work` does with the cache comes after all that is in the caller's stream, and before all that follows there.
template <class Work>
InlayStatus in_order_of(void* native, InlayKvCache* handle, const Work& work) {
  return guarded([&] {
    ops::KvCache& cache = required(handle, "cache").cache;
    const Stream own = cache.options().stream, callers = stream_of(native, own.device());
    if (callers.capturing()) throw Error("KvCache: a graph cannot capture a cache, whose length the host keeps");
    own.wait(callers.record());
    try {
      work(cache);
    } catch (...) {
      own.synchronize();  // The caller may free its tensors now.
      throw;
    }
    callers.wait(own.record());
  });
}

}  // namespace

InlayStatus inlay_kv_cache_create(const InlayKvCacheOptions* options, InlayKvCache** cache) {
  return guarded([&] {
    InlayKvCache*& result = required(cache, "cache");
    const InlayKvCacheOptions given = options_at(options, "options");
    result = new InlayKvCache{ops::KvCache({.batch = given.batch != 0 ? given.batch : 1,
                                            .capacity = given.capacity,
                                            .heads = given.heads,
                                            .size = given.size,
                                            .dtype = from_dlpack(given.dtype),
                                            .budget = given.budget,
                                            .stream = Stream::create(from_dlpack(given.device))})};
  });
}

InlayStatus inlay_kv_cache_append(InlayKvCache* cache, const DLTensor* k, const DLTensor* v, void* stream) {
  return in_order_of(stream, cache, [&](ops::KvCache& keys) { keys.append(tensor_of(k, "k"), tensor_of(v, "v")); });
}

InlayStatus inlay_kv_cache_attend(InlayKvCache* cache, const InlayKvAttention* attention, void* stream) {
  return in_order_of(stream, cache, [&](ops::KvCache& keys) {
    const InlayKvAttention given = options_at(attention, "attention");
    const Tensor q = tensor_of(given.q, "q");
    if (!given.causal && !given.has_causal && q.rank() > 1 && q.shape()[1] > 1)
      throw Error("KvCache: several queries need `causal`, or `has_causal` to attend without a mask");
    const char* way = given.host_keys ? given.host_keys : "automatic";
    keys.attend(q,
                {.causal = given.causal,
                 .scale = if_given(given.scale, given.has_scale),
                 .softcap = given.softcap,
                 .length = if_given(given.length, given.has_length),
                 .host_keys = static_cast<ops::HostKeys>(choose("host_keys", way, {"automatic", "on_cpu", "streamed"})),
                 .out = tensor_of(given.out, "out"),
                 .lse = maybe(given.lse)});
  });
}

InlayStatus inlay_kv_cache_truncate(InlayKvCache* cache, int64_t length) {
  return guarded([&] { required(cache, "cache").cache.truncate(length); });
}

InlayStatus inlay_kv_cache_sizes(const InlayKvCache* cache, InlayKvCacheSizes* sizes) {
  return guarded([&] {
    const ops::KvCache& keys = required(cache, "cache").cache;
    required(sizes, "sizes") = {keys.length(), keys.device_capacity()};
  });
}

void inlay_kv_cache_free(InlayKvCache* cache) { delete cache; }

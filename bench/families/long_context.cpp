// The calls that long_context.py measures.
#include <inlay/ops.h>

#include "shim.h"

using namespace inlay;
using namespace bench;

extern "C" {

/// With room for the keys `k`.
const char* bench_kv_cache(ops::KvCache** result, const Tensor* k, int mebibytes, int* on_device) {
  return guarded([&] {
    *result = new ops::KvCache({.capacity = k->shape()[1],
                                .heads = k->shape()[2],
                                .size = k->shape()[3],
                                .budget = int64_t{mebibytes} << 20,
                                .stream = Stream::default_of(k->device())});
    *on_device = static_cast<int>((*result)->device_capacity());
  });
}

/// Keeps all but the last keys, as many as `k` has; appends those; and attends.
const char* bench_kv_step(ops::KvCache* cache, const Tensor* q, const Tensor* k, const Tensor* v, const Tensor* out) {
  return guarded([&] {
    cache->truncate(cache->options().capacity - k->shape()[1]);
    cache->append(*k, *v);
    cache->attend(*q, {.out = *out});
  });
}

const char* bench_free_kv_cache(ops::KvCache* cache) {
  return guarded([&] { delete cache; });
}
}

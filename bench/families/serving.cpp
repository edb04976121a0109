// The calls that serving.py measures. Tables of `i32` arrive as floats of the same bits.
#include <inlay/ops.h>

#include "shim.h"

using namespace inlay;
using namespace bench;

extern "C" {

const char* bench_packed_attention(const Tensor* q, const Tensor* k, const Tensor* v, const Tensor* out,
                                   const Tensor* starts, void* stream) {
  return guarded([&] {
    ops::attention(*q, *k, *v, {.q_starts = starts->bitcast(i32), .stream = stream_of(stream, *q), .out = *out});
  });
}

/// A `window` of 0 is all keys; any other is causal.
const char* bench_variant_attention(const Tensor* q, const Tensor* k, const Tensor* v, const Tensor* out, int window,
                                    double softcap, void* stream) {
  return guarded([&] {
    ops::attention(*q, *k, *v,
                   {.causal = window > 0,
                    .window = {.left = window - 1},
                    .softcap = softcap,
                    .stream = stream_of(stream, *q),
                    .out = *out});
  });
}

const char* bench_decode(const Tensor* q, const Tensor* k, const Tensor* v, const Tensor* out, const Tensor* lengths,
                         const Tensor* table, void* stream) {
  return guarded([&] {
    ops::attention_decode(*q, *k, *v, lengths->bitcast(i32),
                          {.page_table = table->bitcast(i32), .stream = stream_of(stream, *q), .out = *out});
  });
}
}

// The calls that normalization.py measures.
#include <inlay/ops.h>

#include "shim.h"

using namespace inlay;
using namespace bench;

extern "C" {

const char* bench_layer_norm(const Tensor* x, const Tensor* weight, const Tensor* bias, const Tensor* out,
                             void* stream) {
  return guarded([&] { ops::layer_norm(*x, *weight, *bias, {.stream = stream_of(stream, *x), .out = *out}); });
}
}

// LayerNorm into a new tensor, as PyTorch's has no other form.
#include <inlay/ops/normalization.h>

#include "shim.h"

using namespace inlay;

extern "C" const char* bench_new_layer_norm(Tensor** out, const Tensor* x, const Tensor* weight) {
  return bench::guarded([&] { *out = new Tensor(ops::layer_norm(*x, *weight, *weight).out); });
}

// The calls that optimizers.py measures.
#include <inlay/ops.h>

#include "shim.h"

using namespace inlay;
using namespace bench;

extern "C" {

const char* bench_adamw(ops::Optimizer** result, const Tensor* parameter, double lr, double weight_decay) {
  return guarded(
      [&] { *result = new ops::Optimizer({*parameter}, ops::AdamW{.lr = lr, .weight_decay = weight_decay}); });
}

const char* bench_step(ops::Optimizer* optimizer, const Tensor* gradient, void* stream) {
  return guarded([&] { optimizer->step({*gradient}, {.stream = stream_of(stream, *gradient)}); });
}

const char* bench_free_optimizer(ops::Optimizer* optimizer) {
  return guarded([&] { delete optimizer; });
}
}

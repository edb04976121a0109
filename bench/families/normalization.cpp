// The calls that normalization.py measures.
#include <inlay/ops.h>

#include "shim.h"

using namespace inlay;
using namespace bench;

namespace {

/// In the order of `TENSORS` in normalization.py. Those that a case lacks are null.
struct Tensors {
  const Tensor *x, *weight, *bias, *input_bias, *residual, *out, *mean, *rstd, *sum;
  const Tensor *grad_out, *dx, *dweight, *dbias, *dinput_bias, *dresidual;
};

std::optional<Tensor> maybe(const Tensor* tensor) { return tensor ? std::optional(*tensor) : std::nullopt; }

}  // namespace

extern "C" const char* bench_norm(const Tensors* t, int is_rms, int is_backward, double dropout, void* stream) {
  return guarded([&] {
    const ops::NormOptions options = {.dropout = dropout,
                                      .input_bias = maybe(t->input_bias),
                                      .residual = maybe(t->residual),
                                      .stream = stream_of(stream, *t->x),
                                      .out = *t->out,
                                      .mean = *t->mean,
                                      .rstd = *t->rstd,
                                      .sum = maybe(t->sum),
                                      .dx = maybe(t->dx),
                                      .dweight = maybe(t->dweight),
                                      .dbias = maybe(t->dbias),
                                      .dinput_bias = maybe(t->dinput_bias),
                                      .dresidual = maybe(t->dresidual)};
    const ops::NormResult result = {*t->out, *t->mean, *t->rstd, options.sum.value_or(*t->x)};
    if (is_backward && is_rms) {
      ops::rms_norm_backward(*t->grad_out, *t->x, *t->weight, result, options);
    } else if (is_backward) {
      ops::layer_norm_backward(*t->grad_out, *t->x, *t->weight, *t->bias, result, options);
    } else if (is_rms) {
      ops::rms_norm(*t->x, *t->weight, options);
    } else {
      ops::layer_norm(*t->x, *t->weight, *t->bias, options);
    }
  });
}

// The C API's norms and linear layer.
#include <inlay/ops/linear.h>
#include <inlay/ops/normalization.h>

#include "boundary.h"

using namespace inlay;
using namespace inlay::bindings;

namespace {

ops::NormOptions options_of(const InlayNorm& norm, const Tensor& x, void* stream) {
  if (norm.rms && norm.bias) throw Error("rms_norm: there is no bias");
  return {.eps = norm.eps,
          .dropout = norm.dropout,
          .seed = norm.seed,
          .input_bias = maybe(norm.input_bias),
          .residual = maybe(norm.residual),
          .keep_sum = false,
          .stream = stream_of(stream, x.device())};
}

}  // namespace

InlayStatus inlay_norm(const InlayNorm* norm, void* stream) {
  return guarded([&] {
    const Tensor x = tensor_of(required(norm, "norm").x, "x");
    ops::NormOptions options = options_of(*norm, x, stream);
    options.out = tensor_of(norm->out, "out");
    options.mean = maybe(norm->mean);
    options.rstd = maybe(norm->rstd);
    options.sum = maybe(norm->sum);
    if (norm->rms) {
      ops::rms_norm(x, maybe(norm->weight), options);
    } else {
      ops::layer_norm(x, maybe(norm->weight), maybe(norm->bias), options);
    }
  });
}

InlayStatus inlay_norm_backward(const InlayNorm* norm, const InlayNormGradients* gradients, void* stream) {
  return guarded([&] {
    const Tensor x = tensor_of(required(norm, "norm").x, "x");
    const Tensor grad_out = tensor_of(required(gradients, "gradients").grad_out, "grad_out");
    ops::NormOptions options = options_of(*norm, x, stream);
    options.grad_sum = maybe(gradients->grad_sum);
    options.dx = tensor_of(gradients->dx, "dx");
    options.dweight = maybe(gradients->dweight);
    options.dbias = maybe(gradients->dbias);
    options.dinput_bias = maybe(gradients->dinput_bias);
    options.dresidual = maybe(gradients->dresidual);
    const bool is_fused = options.input_bias || options.residual || options.dropout > 0;
    const ops::NormResult result = {.mean = maybe(norm->mean).value_or(Tensor()),
                                    .rstd = tensor_of(norm->rstd, "rstd"),
                                    .sum = is_fused ? tensor_of(norm->sum, "sum") : x};
    if (norm->rms) {
      ops::rms_norm_backward(grad_out, x, maybe(norm->weight), result, options);
    } else {
      ops::layer_norm_backward(grad_out, x, maybe(norm->weight), maybe(norm->bias), result, options);
    }
  });
}

InlayStatus inlay_linear(const InlayLinear* linear, void* stream) {
  return guarded([&] {
    const Tensor x = tensor_of(required(linear, "linear").x, "x");
    const size_t activation = choose("activation", linear->activation ? linear->activation : "none",
                                     {"none", "relu", "gelu", "gelu_tanh", "silu", "tanh"});
    ops::linear(x, tensor_of(linear->weight, "weight"), maybe(linear->bias),
                {.activation = static_cast<ops::Activation>(activation),
                 .residual = maybe(linear->residual),
                 .stream = stream_of(stream, x.device()),
                 .out = tensor_of(linear->out, "out")});
  });
}

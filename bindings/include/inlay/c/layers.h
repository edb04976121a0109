// The C API's norms and linear layer.
#pragma once

#include <inlay/c/core.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  size_t struct_size;
  const DLTensor *x, *weight, *bias, *input_bias, *residual;
  const DLTensor* out;
  const DLTensor *mean, *rstd, *sum;  ///< For the backward pass, which needs `sum` only if something is fused.
  double eps, dropout;
  uint64_t seed;
  bool has_eps;  ///< Needed only for an `eps` of 0.
  bool rms;      ///< RMSNorm, which has no `bias`, in place of LayerNorm.
} InlayNorm;
#define INLAY_NORM_INIT {.struct_size = sizeof(InlayNorm), .eps = 1e-5, .has_eps = true}

typedef struct {
  size_t struct_size;
  const DLTensor *grad_out, *grad_sum;
  const DLTensor *dx, *dweight, *dbias, *dinput_bias, *dresidual;
} InlayNormGradients;
#define INLAY_NORM_GRADIENTS_INIT {.struct_size = sizeof(InlayNormGradients)}

InlayStatus inlay_norm(const InlayNorm* norm, void* stream);
InlayStatus inlay_norm_backward(const InlayNorm* norm, const InlayNormGradients* gradients, void* stream);

typedef struct {
  size_t struct_size;
  const DLTensor *x, *weight, *bias, *residual, *out;
  const char* activation;  ///< "relu", "gelu", "gelu_tanh", "silu" or "tanh".
} InlayLinear;
#define INLAY_LINEAR_INIT {.struct_size = sizeof(InlayLinear)}

InlayStatus inlay_linear(const InlayLinear* linear, void* stream);

#ifdef __cplusplus
}
#endif

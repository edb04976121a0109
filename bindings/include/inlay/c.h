// The ops for C, and for any language that can call it. The C++ header of each op says what it computes.
//
//     InlayAttention attention = {.q = &q, .k = &k, .v = &v, .out = &out, .causal = true};
//     if (inlay_attention(&attention, stream) != INLAY_OK) fputs(inlay_last_error(), stderr);
//
// - Tensors are borrowed, and must outlive the work. The caller makes the results, in the shapes that C++ would.
// - A field that is zero or null has its default, unless it says otherwise.
// - `stream` is a native stream of the tensors' device, such as a `cudaStream_t`, or null for the default one.
#pragma once

#include <dlpack/dlpack.h>
#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  INLAY_OK = 0,
  INLAY_ERROR = 1,  ///< A bad argument, or a failure of the device, which includes its running out of memory.
  INLAY_OUT_OF_HOST_MEMORY = 2,
  INLAY_UNEXPECTED = 3,  ///< Any other exception, as from a user's function.
} InlayStatus;

/// The message of this thread's last failure, which is valid until its next one.
const char* inlay_last_error(void);
const char* inlay_version(void);

// Devices and memory.

/// "cpu", "cuda:1"...; null for the best.
InlayStatus inlay_device(const char* name, DLDevice* device);
InlayStatus inlay_synchronize(DLDevice device);

/// The caller frees the tensor by its deleter.
InlayStatus inlay_empty(DLDevice device, DLDataType dtype, int rank, const int64_t* shape, void* stream,
                        DLManagedTensor** tensor);

/// Broadcasts and converts. Between devices, it waits for that of `from`.
InlayStatus inlay_copy(const DLTensor* from, const DLTensor* to, void* stream);

// Attention.

typedef struct {
  const DLTensor *q, *k, *v;
  const DLTensor *out, *lse;  ///< Only the backward pass needs `lse`.
  const DLTensor *alibi_slopes, *bias, *q_starts, *k_starts;
  double scale, softcap, dropout;
  uint64_t seed;
  int64_t window_left, window_right;
  bool has_scale, has_window, causal, deterministic;
} InlayAttention;

InlayStatus inlay_attention(const InlayAttention* attention, void* stream);
InlayStatus inlay_attention_backward(const InlayAttention* attention, const DLTensor* grad_out, const DLTensor* dq,
                                     const DLTensor* dk, const DLTensor* dv, void* stream);

/// `k` and `v` are the caches. There is no bias, packing or dropout.
InlayStatus inlay_attention_decode(const InlayAttention* attention, const DLTensor* lengths, const DLTensor* page_table,
                                   int splits, void* stream);
InlayStatus inlay_merge_attention(int parts, const DLTensor* const* outs, const DLTensor* const* lses,
                                  const DLTensor* out, const DLTensor* lse, void* stream);

// A cache of keys and values that may outgrow the device's memory.

typedef struct InlayKvCache InlayKvCache;

typedef struct {
  int64_t batch, capacity, heads, size, budget;
  DLDataType dtype;  ///< Has no default.
  DLDevice device;   ///< Has no default.
} InlayKvCacheOptions;

typedef struct {
  int64_t length, device_capacity;
} InlayKvCacheSizes;

typedef struct {
  const DLTensor *q, *out, *lse;
  const char* host_keys;  ///< "automatic", "on_cpu" or "streamed".
  double scale, softcap;
  int64_t length;
  bool has_scale, has_length;
  bool causal;  ///< Has no default.
} InlayKvAttention;

/// A cache's calls take effect in the order in which they are made, whichever streams they are given.
InlayStatus inlay_kv_cache_create(const InlayKvCacheOptions* options, InlayKvCache** cache);
InlayStatus inlay_kv_cache_append(InlayKvCache* cache, const DLTensor* k, const DLTensor* v, void* stream);
InlayStatus inlay_kv_cache_attend(InlayKvCache* cache, const InlayKvAttention* attention, void* stream);
InlayStatus inlay_kv_cache_truncate(InlayKvCache* cache, int64_t length);
InlayStatus inlay_kv_cache_sizes(const InlayKvCache* cache, InlayKvCacheSizes* sizes);
void inlay_kv_cache_free(InlayKvCache* cache);

// Norms and the linear layer.

typedef struct {
  const DLTensor *x, *weight, *bias, *input_bias, *residual;
  const DLTensor* out;
  const DLTensor *mean, *rstd, *sum;  ///< For the backward pass, which needs `sum` only if something is fused.
  double eps;                         ///< Has no default.
  double dropout;
  uint64_t seed;
  bool rms;  ///< RMSNorm, which has no `bias`, in place of LayerNorm.
} InlayNorm;

typedef struct {
  const DLTensor *grad_out, *grad_sum;
  const DLTensor *dx, *dweight, *dbias, *dinput_bias, *dresidual;
} InlayNormGradients;

InlayStatus inlay_norm(const InlayNorm* norm, void* stream);
InlayStatus inlay_norm_backward(const InlayNorm* norm, const InlayNormGradients* gradients, void* stream);

typedef struct {
  const DLTensor *x, *weight, *bias, *residual, *out;
  const char* activation;  ///< "relu", "gelu", "gelu_tanh", "silu" or "tanh".
} InlayLinear;

InlayStatus inlay_linear(const InlayLinear* linear, void* stream);

// Sequences without padding, and the encoder.

/// The extent of `places` is the number of packed rows.
typedef struct {
  const DLTensor *starts, *rows, *places;
} InlayPacking;

InlayStatus inlay_prefix_sums(const DLTensor* lengths, const DLTensor* out, void* stream);
InlayStatus inlay_packing_of_mask(const DLTensor* mask, const InlayPacking* packing, void* stream);
InlayStatus inlay_pack(const DLTensor* padded, const InlayPacking* packing, const DLTensor* out, void* stream);
InlayStatus inlay_unpack(const DLTensor* packed, const InlayPacking* packing, const DLTensor* out, void* stream);
InlayStatus inlay_embed(int lookups, const DLTensor* const* tables, const DLTensor* const* ids, const DLTensor* out,
                        void* stream);

/// `pooling` is "mean", "first" or "max".
InlayStatus inlay_pool(const DLTensor* packed, const DLTensor* starts, const char* pooling, bool normalize,
                       const DLTensor* out, void* stream);

typedef struct InlayEncoder InlayEncoder;

typedef struct {
  int64_t width, vocabulary;
  int64_t max_length;  ///< 0 if there is no limit.
} InlayEncoderSizes;

typedef struct {
  const DLTensor *ids, *token_types, *out;
  const DLTensor* mask;     ///< For padded `ids`.
  const DLTensor* lengths;  ///< For packed `ids`.
  int64_t max_tokens;
} InlayEncode;

InlayStatus inlay_encoder_load(const char* folder, DLDataType dtype, DLDevice device, InlayEncoder** encoder,
                               InlayEncoderSizes* sizes);
InlayStatus inlay_encoder_forward(const InlayEncoder* encoder, const InlayEncode* encode, void* stream);
void inlay_encoder_free(InlayEncoder* encoder);

// Optimizers.

typedef struct InlayOptimizer InlayOptimizer;

/// A field of a rule or of its `Extras`, by its name in C++. The elements of `betas` are "beta1" and so on.
typedef struct {
  const char* name;
  double value;
} InlaySetting;

typedef struct {
  const char* rule;  ///< "AdamW"...
  const InlaySetting* settings;
  int setting_count;
  int parameter_count;  ///< The group has the next so many of the optimizer's.
} InlayGroup;

typedef struct {
  const DLTensor* const* gradients;  ///< One for each parameter; null skips it.
  const DLTensor *grad_scale, *found_inf, *lr, *grad_norm;
  double max_grad_norm;
} InlayStep;

/// The parameters' memory must outlive the optimizer.
InlayStatus inlay_optimizer_create(const DLTensor* const* parameters, int group_count, const InlayGroup* groups,
                                   InlayOptimizer** optimizer);

/// Gives a group a new rule with the same moments. Its extras and its parameters stay.
InlayStatus inlay_optimizer_set_rule(InlayOptimizer* optimizer, int index, const InlayGroup* group);
InlayStatus inlay_optimizer_step(InlayOptimizer* optimizer, const InlayStep* step, void* stream);

/// Shares one moment of a parameter. Past its last one, both results are null. The name lasts as long as the optimizer.
InlayStatus inlay_optimizer_moment(const InlayOptimizer* optimizer, int parameter, int which, const char** name,
                                   DLManagedTensor** moment);
InlayStatus inlay_optimizer_steps(const InlayOptimizer* optimizer, int parameter, int64_t* steps);
InlayStatus inlay_optimizer_set_steps(InlayOptimizer* optimizer, int parameter, int64_t steps, void* stream);
InlayStatus inlay_optimizer_save(const InlayOptimizer* optimizer, const char* path);
InlayStatus inlay_optimizer_load(InlayOptimizer* optimizer, const char* path);
void inlay_optimizer_free(InlayOptimizer* optimizer);

// Users' functions.

typedef enum { INLAY_NONE, INLAY_TENSOR, INLAY_INTEGER, INLAY_REAL } InlayArgumentKind;

typedef struct {
  InlayArgumentKind kind;
  const DLTensor* tensor;
  int64_t integer;
  double real;
} InlayArgument;

/// Calls the `inlay::Export` at `symbol`. `stream` belongs to the device of the first tensor.
InlayStatus inlay_call(const void* symbol, int count, const InlayArgument* arguments, void* stream);

#ifdef __cplusplus
}
#endif

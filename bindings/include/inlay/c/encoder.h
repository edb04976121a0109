// The C API's packed sequences and encoder.
#pragma once

#include <inlay/c/core.h>

#ifdef __cplusplus
extern "C" {
#endif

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
  size_t struct_size;
  const DLTensor *ids, *token_types, *out;
  const DLTensor* mask;     ///< For padded `ids`.
  const DLTensor* lengths;  ///< For packed `ids`.
  int64_t max_tokens;
} InlayEncode;
#define INLAY_ENCODE_INIT {.struct_size = sizeof(InlayEncode)}

InlayStatus inlay_encoder_load(const char* folder, DLDataType dtype, DLDevice device, InlayEncoder** encoder,
                               InlayEncoderSizes* sizes);
InlayStatus inlay_encoder_forward(const InlayEncoder* encoder, const InlayEncode* encode, void* stream);
void inlay_encoder_free(InlayEncoder* encoder);

#ifdef __cplusplus
}
#endif

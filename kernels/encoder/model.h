// A model's weights on its device, in a form that is the same for all families.
#pragma once

#include <inlay/ops/encoder.h>

#include "encoder/relative.h"
#include "encoder/sentences.h"

namespace inlay::ops::encoding {

/// Of a `linear` or of a `layer_norm`.
struct Affine {
  Tensor weight;
  std::optional<Tensor> bias;
};

struct Layer {
  Affine qkv, attended, attended_norm, inner, outer, outer_norm;
  DistanceTables distances;
};

struct Model {
  Model(const std::string& folder, const EncoderLoadOptions& options);

  Config config;
  DType dtype;
  Device device;

  Tensor words;
  std::optional<Tensor> positions, token_types;
  Affine embedding_norm;
  std::optional<Affine> widening;
  std::vector<Layer> layers;
  Affine convolution, convolution_norm;  ///< The first takes a token's neighbours side by side.

  /// A folder whose modules cannot be run still gives hidden states, so the reason is kept for `embed` to throw.
  std::optional<SentenceModules> modules;
  std::string modules_problem;
};

}  // namespace inlay::ops::encoding

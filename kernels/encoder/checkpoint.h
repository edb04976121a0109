// The weights in a model's folder, by the names that they have in a model without a task's head.
#pragma once

#include <inlay/ops/encoder.h>
#include <inlay/safetensors.h>

#include <map>

namespace inlay::ops::encoding {

inline constexpr std::string_view words_name = "embeddings.word_embeddings.weight";

class Checkpoint {
 public:
  Checkpoint(const std::string& folder, const EncoderLoadOptions& options);

  /// A new tensor in the model's dtype, on its device. Throws, naming it, unless it has that shape.
  Tensor read(const std::string& name, const Shape& shape) const;

 private:
  std::string path_, prefix_;
  std::map<std::string, Safetensors> files_;  ///< By the names of their tensors.
  EncoderLoadOptions options_;
};

}  // namespace inlay::ops::encoding

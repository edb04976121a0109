// BERT and its relatives, without padding.
#pragma once

#include <inlay/stream.h>
#include <inlay/tensor.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

namespace inlay::ops {

namespace encoding {
struct Model;
}

struct EncoderLoadOptions {
  DType dtype = f32;  ///< Of the weights and the hidden states, whatever the file has: `f32`, `f16` or `bf16`.
  Device device = Device::best();
};

struct EncodeOptions {
  std::optional<Tensor> token_types = {};  ///< Integers in the shape of the ids; all 0 unless given.
  /// Without it, the host checks the inputs, which may be on any device, and counts their tokens. With it, they are on
  /// the model's device and nothing waits, so a graph can capture the pass; bad inputs fail the next synchronization.
  std::optional<int64_t> max_tokens = {};
  Stream stream = {};
  std::optional<Tensor> out = {};
};

/// Hidden states as `pool` and `unpack` take them.
struct PackedStates {
  Tensor hidden;  ///< `[tokens, width]`. With `max_tokens` it has so many rows, and those left over are unspecified.
  Tensor starts;  ///< `i32[batch + 1]`.
};

/// A BERT, DistilBERT, RoBERTa, ALBERT or DeBERTa v2/v3 model. Copies share the weights, and any number of threads may
/// run one at once.
///
///     const auto encoder = ops::Encoder::load("all-MiniLM-L6-v2", {.dtype = f16});
///     Tensor hidden = encoder.forward(ids, mask);
class Encoder {
 public:
  /// Reads a Hugging Face folder, with `config.json` and `model.safetensors`, and compiles the layers' kernels.
  static Encoder load(const std::string& folder, const EncoderLoadOptions& options = {});

  /// The last hidden states, `[batch, length, width]`, with zeros for padding. `ids` are `[batch, length]` integers,
  /// and `mask` has 1 for each token and 0 for padding; without one there is no padding.
  Tensor forward(const Tensor& ids, const std::optional<Tensor>& mask = {}, const EncodeOptions& options = {}) const;

  /// The same for sequences that follow one another in `ids`, which has rank 1.
  PackedStates forward_packed(const Tensor& ids, const Tensor& lengths, const EncodeOptions& options = {}) const;

  int64_t width() const;
  int64_t vocabulary() const;

  /// The most tokens in a sequence; nothing if the model's positions are only relative.
  std::optional<int64_t> max_length() const;

 private:
  explicit Encoder(std::shared_ptr<const encoding::Model> model) : model_(std::move(model)) {}

  std::shared_ptr<const encoding::Model> model_;
};

}  // namespace inlay::ops

// The modules of sentence-transformers, which turn the hidden states of a sequence into one vector.
#pragma once

#include <inlay/ops/packing.h>

#include <filesystem>
#include <functional>

#include "encoder/families.h"
#include "encoder/truncation.h"

namespace inlay::ops::encoding {

/// Maps the rows of an `f32` matrix to those of another.
using RowModule = std::function<Tensor(const Tensor& rows, const Stream& stream)>;

/// In the order that they apply.
struct SentenceModules {
  std::string default_prompt;
  std::optional<Truncation> truncation;
  std::vector<RowModule> on_tokens;
  std::vector<Pooling> poolings;  ///< Their results are concatenated.
  bool pools_prompt = true;
  std::vector<RowModule> on_sentences;
  bool normalizes = false;  ///< Whether the last module is Normalize, which `on_sentences` then leaves out.
  int64_t width = 0;        ///< Of the result. It may keep only the first columns of what the modules give.
};

/// Where config.json and the weights are: in `folder` itself, or in the subfolder that its modules.json names.
std::filesystem::path transformer_folder(const std::filesystem::path& folder);

/// Throws, naming it, for a module or a setting that the encoder lacks.
SentenceModules read_modules(const std::filesystem::path& folder, const Config& config, Device device);

/// `normalize` overrides the modules' own choice.
void run_modules(const SentenceModules& modules, const Tensor& hidden, const Tensor& starts, int64_t prompt_length,
                 std::optional<bool> normalize, const Tensor& out, const Stream& stream);

}  // namespace inlay::ops::encoding

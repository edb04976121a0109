// `Encoder::embed`, against the values that sentence_values.py took from `sentence-transformers`.
#include <gmock/gmock.h>
#include <inlay/ops.h>
#include <inlay/safetensors.h>

#include <cmath>
#include <filesystem>

#include "support/array.h"
#include "support/device_test.h"
#include "support/process.h"

namespace inlay::test {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;

/// A copy of the small BERT, to which a test adds modules.
class Sentences : public DeviceTest {
 protected:
  Sentences() { add("bert"); }

  void add(const std::string& part) const {
    fs::copy(sibling("../test-models/" + part), folder / "", fs::copy_options::recursive);
  }
  ops::Encoder load(DType dtype = f32) const { return ops::Encoder::load(folder / "", {dtype, device()}); }

  void check(const std::string& name, DType dtype, double tolerance, std::optional<int64_t> prompt_length = {}) const {
    const Safetensors file(sibling("../test-models/sentences/" + name + ".safetensors"));
    auto saved = [&](const char* tensor) { return file.read(tensor, Device::cpu()); };
    const Tensor got = load(dtype).embed(saved("input_ids"), saved("attention_mask"), {.prompt_length = prompt_length});
    EXPECT_EQ(got.dtype(), dtype);
    EXPECT_TRUE(matches(Array(got), Array(saved("embeddings")), {tolerance}));
  }

  /// Writes a modules.json in which these classes follow the Transformer, each with a folder of its name.
  void list_modules(const std::vector<std::string>& classes) const {
    std::string list = R"([{"path": "", "type": "sentence_transformers.models.Transformer"})";
    for (const std::string& name : classes) {
      fs::create_directory(folder / name);
      list.append(R"(, {"path": ")").append(name).append(R"(", "type": "sentence_transformers.models.)" + name + "\"}");
    }
    write_file(folder / "modules.json", list + "]");
  }

  Tensor row(const std::vector<int>& ids) const { return Tensor::from(ids, {1, ids.size()}, Device::cpu()); }
  Array mean_of(const std::vector<int>& ids) const {
    const auto [hidden, starts] =
        load().forward_packed(row(ids).select(0, 0), Tensor::full({1}, ids.size(), i32, device()));
    return Array(ops::pool(hidden, starts));
  }
  std::string refusal() const {
    return error_of([&] { load().embed(row({2, 3})); });
  }

  TemporaryDirectory folder;
};
INLAY_ON_EACH_DEVICE(Sentences);

TEST_P(Sentences, InTheOlderFormat) {
  add("sentences/older");
  check("older", f32, 1e-5);
  check("older", f16, 1e-2);
}

TEST_P(Sentences, InTheNewerFormat) {
  add("sentences/newer");
  check("newer", f32, 1e-4, 3);
  EXPECT_THAT(refusal(), HasSubstr(R"(puts the prompt "a b " before each text)"));
}

TEST_P(Sentences, TheTransformerMayHaveAFolderOfItsOwn) {
  add("sentences/older");
  fs::create_directory(folder / "0_BERT");
  for (const std::string name : {"config.json", "model.safetensors", "sentence_bert_config.json"})
    fs::rename(folder / name, folder / ("0_BERT/" + name));
  std::string list = read_file(folder / "modules.json");
  write_file(folder / "modules.json", list.insert(list.find(R"("")") + 1, "0_BERT"));
  check("older", f32, 1e-5);
}

TEST_P(Sentences, WithoutModulesTheyAreMeans) {
  EXPECT_TRUE(matches(Array(load().embed(row({2, 7, 3}))), mean_of({2, 7, 3}), {1e-6}));
  std::vector<int> all(100, 7), kept(80, 7);  // The model has 80 positions.
  all.back() = kept.back() = 3;
  EXPECT_TRUE(matches(Array(load().embed(row(all))), mean_of(kept), {1e-6}));
}

TEST_P(Sentences, EmptyBatches) {
  add("sentences/newer");
  const ops::Encoder encoder = load();
  for (const Shape& shape : {Shape{0, 5}, Shape{0, 50}, Shape{2, 0}}) {
    const Tensor got = encoder.embed(Tensor::zeros(shape, i32, device()), {}, {.prompt_length = 0});
    EXPECT_EQ(got.shape(), Shape({shape[0], 6}));
    EXPECT_THAT(got.to_vector<float>(), ::testing::Each(::testing::Not(::testing::IsNan())));
  }
}

TEST_P(Sentences, AGivenPoolingReplacesTheModules) {
  add("sentences/older");
  const std::vector<int> ids(20, 7);
  EXPECT_TRUE(matches(Array(load().embed(row(ids), {}, {.pooling = ops::Pooling::mean, .normalize = false})),
                      mean_of(ids), {1e-6}));
}

TEST_P(Sentences, AGenericTokenizerKeepsItsOwnSpecialTokens) {
  write_file(folder / "tokenizer_config.json", R"({"tokenizer_class": "TokenizersBackend", "model_max_length": 4})");
  write_file(folder / "tokenizer.json", R"({"post_processor": null})");
  EXPECT_TRUE(matches(Array(load().embed(row({5, 6, 7, 8, 9, 10}))), mean_of({5, 6, 7, 8}), {1e-6}));
  write_file(folder / "tokenizer.json",
             R"({"post_processor": {"single": [{"Sequence": {}}, {"SpecialToken": {}}, {"SpecialToken": {}}]}})");
  EXPECT_TRUE(matches(Array(load().embed(row({5, 6, 7, 8, 9, 10}))), mean_of({5, 6, 9, 10}), {1e-6}));
}

TEST_P(Sentences, DenseHasPyTorchsActivations) {
  const std::vector<float> inputs = {-30, -2, -0.5, 0, 0.5, 2, 30};
  list_modules({"Pooling", "Dense"});
  write_file(folder / "Pooling/config.json", "{}");
  Safetensors::save(folder / "Dense/model.safetensors", {{"linear.weight", Tensor::zeros({7, 32}, f32, Device::cpu())},
                                                         {"linear.bias", Tensor::from(inputs, {7}, Device::cpu())}});
  const std::map<std::string, double (*)(double)> functions = {
      {"Sigmoid", [](double x) { return 1 / (1 + std::exp(-x)); }},
      {"ReLU", [](double x) { return std::max(x, 0.0); }},
      {"ReLU6", [](double x) { return std::clamp(x, 0.0, 6.0); }},
      {"LeakyReLU", [](double x) { return std::max(x, x / 100); }},
      {"ELU", [](double x) { return x > 0 ? x : std::exp(x) - 1; }},
      {"SELU", [](double x) { return x > 0 ? 1.050700987 * x : 1.758099341 * (std::exp(x) - 1); }},
      {"SiLU", [](double x) { return x / (1 + std::exp(-x)); }},
      {"Softplus", [](double x) { return std::log(1 + std::exp(x)); }},
      {"Mish", [](double x) { return x * std::tanh(std::log(1 + std::exp(x))); }}};
  auto choose = [&](const std::string& name) {
    write_file(folder / "Dense/config.json",
               R"({"in_features": 32, "out_features": 7, "activation_function": "torch.nn.)" + name + "\"}");
  };
  for (const auto& [name, function] : functions) {
    choose(name);
    const Array want({1, 7}, [&](const Shape& at) { return function(inputs[at[1]]); });
    EXPECT_TRUE(matches(Array(load().embed(row({2, 3}))), want, {1e-6, 1e-6})) << name;
  }
  choose("Softmax");
  EXPECT_THAT(refusal(), HasSubstr(R"(has the activation_function "torch.nn.Softmax")"));
}

TEST_P(Sentences, WhatIsNotKnownIsRefusedByName) {
  list_modules({"CNN", "Pooling"});
  EXPECT_THAT(refusal(), HasSubstr(R"(modules.json has the type "sentence_transformers.models.CNN")"));
  EXPECT_EQ(to_string(load().forward(row({2, 3}))), "f32[1, 2, 32]");
  list_modules({});
  EXPECT_THAT(refusal(), HasSubstr("modules.json lists no Pooling module"));
  list_modules({"Pooling"});
  EXPECT_THAT(refusal(), HasSubstr("Pooling/config.json: No such file"));
  write_file(folder / "Pooling/config.json", R"({"pooling_mode": ["mean", "median"]})");
  EXPECT_THAT(refusal(), HasSubstr(R"(has the pooling_mode ["mean","median"])"));
  list_modules({".."});
  EXPECT_THAT(refusal(), HasSubstr("must be inside the model's folder"));
}

}  // namespace
}  // namespace inlay::test

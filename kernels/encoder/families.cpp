#include "encoder/families.h"

#include <cmath>

#include "attention/call.h"
#include "encoder/settings.h"

namespace inlay::ops::encoding {
namespace {

constexpr int64_t max_size = 1 << 24, max_layers = 1024, max_distance = 1 << 16, max_convolution_size = 31;

/// The keys of `config.json` that differ.
struct Keys {
  std::string width = "hidden_size", inner_width = "intermediate_size", heads = "num_attention_heads",
              layers = "num_hidden_layers", activation = "hidden_act";
};

template <class T>
T pick(const Settings& settings, const std::string& key, const std::vector<std::pair<std::string, T>>& table,
       const std::optional<std::string>& fallback = {}) {
  std::vector<std::string> names;
  names.reserve(table.size());
  for (const auto& [name, value] : table) names.push_back(name);
  return table[settings.choice(key, names, fallback)].second;
}

Activation activation_of(const Settings& settings, const std::string& key, const std::string& fallback) {
  using enum Activation;
  const std::vector<std::pair<std::string, Activation>> activations = {{"gelu", gelu},
                                                                       {"gelu_python", gelu},
                                                                       {"gelu_new", gelu_tanh},
                                                                       {"gelu_fast", gelu_tanh},
                                                                       {"gelu_pytorch_tanh", gelu_tanh},
                                                                       {"relu", relu},
                                                                       {"silu", silu},
                                                                       {"swish", silu},
                                                                       {"tanh", tanh}};
  return pick(settings, key, activations, fallback);
}

Config any_family(const Settings& settings, const Keys& keys = {}, const std::string& layer = "encoder.layer.") {
  if (settings.flag("is_decoder", false)) settings.refuse("is_decoder", "false");
  settings.choice("position_embedding_type", {"absolute"}, "absolute");
  Config config = {.vocabulary = settings.integer("vocab_size", 1, max_size),
                   .width = settings.integer(keys.width, 1, max_size),
                   .inner_width = settings.integer(keys.inner_width, 1, max_size),
                   .heads = settings.integer(keys.heads, 1, max_size),
                   .positions = settings.integer("max_position_embeddings", 1, max_size, default_positions),
                   .token_types = settings.integer("type_vocab_size", 0, max_size, 2),
                   .eps = settings.positive("layer_norm_eps", 1e-12),
                   .activation = activation_of(settings, keys.activation, "gelu")};
  const int64_t head_size = config.width / config.heads;
  if (config.width % config.heads != 0 || head_size > attending::max_head_size)
    settings.refuse(keys.heads, "a divisor of " + keys.width + " that leaves heads of 256 at most");
  config.embedding_width = config.width;
  config.scale = 1 / std::sqrt(static_cast<double>(head_size));
  const int64_t layers = settings.integer(keys.layers, 1, max_layers);
  for (int64_t i = 0; i < layers; ++i) config.layers.push_back(layer + std::to_string(i) + ".");
  return config;
}

Config bert(const Settings& settings) {
  Config config = any_family(settings);
  config.names = {"attention.self.query",       "attention.self.key", "attention.self.value", "attention.output.dense",
                  "attention.output.LayerNorm", "intermediate.dense", "output.dense",         "output.LayerNorm"};
  return config;
}

Config roberta(const Settings& settings) {
  Config config = bert(settings);
  config.padding_id = settings.integer("pad_token_id", 0, config.positions - 1, 1);
  return config;
}

Config distilbert(const Settings& settings) {
  Config config =
      any_family(settings, {"dim", "hidden_dim", "n_heads", "n_layers", "activation"}, "transformer.layer.");
  config.names = {"attention.q_lin", "attention.k_lin", "attention.v_lin", "attention.out_lin",
                  "sa_layer_norm",   "ffn.lin1",        "ffn.lin2",        "output_layer_norm"};
  config.token_types = 0;
  config.eps = 1e-12;
  return config;
}

Config albert(const Settings& settings) {
  Config config = any_family(settings);
  config.names = {"attention.query",     "attention.key", "attention.value", "attention.dense",
                  "attention.LayerNorm", "ffn",           "ffn_output",      "full_layer_layer_norm"};
  config.activation = activation_of(settings, "hidden_act", "gelu_new");
  config.embedding_width = settings.integer("embedding_size", 1, max_size, 128);
  config.widening = "encoder.embedding_hidden_mapping_in";

  // The iterations are shared out among groups of layers, and each iteration runs its whole group.
  const auto iterations = std::ssize(std::exchange(config.layers, {}));
  const auto groups = static_cast<double>(settings.integer("num_hidden_groups", 1, iterations, 1));
  const int64_t members = settings.integer("inner_group_num", 1, max_layers / iterations, 1);
  for (int64_t iteration = 0; iteration < iterations; ++iteration) {
    const auto group =
        static_cast<int64_t>(static_cast<double>(iteration) / (static_cast<double>(iterations) / groups));
    for (int64_t i = 0; i < members; ++i) {
      config.layers.push_back("encoder.albert_layer_groups." + std::to_string(group) + ".albert_layers." +
                              std::to_string(i) + ".");
    }
  }
  return config;
}

RelativeConfig relative_config(const Settings& settings, const std::vector<bool>& terms, int64_t positions) {
  const int64_t given = settings.integer("max_relative_positions", -1, max_distance, -1);
  const RelativeConfig relative = {
      .to_keys = terms[0],
      .to_queries = terms[1],
      .buckets = std::max<int64_t>(settings.integer("position_buckets", -1, max_distance, -1), 0),
      .max_distance = given > 0 ? given : settings.integer("max_position_embeddings", 1, max_distance, positions),
      .has_norm = settings.subset("norm_rel_ebd", {"layer_norm", "none"})[0],
      .shares_projections = settings.flag("share_att_key", false)};
  if (relative.buckets > 0 && (relative.buckets < 8 || relative.buckets > relative.max_distance))
    settings.refuse("position_buckets", "from 8 to the greatest relative position");
  return relative;
}

Config deberta(const Settings& settings) {
  Config config = bert(settings);
  for (std::string* name : {&config.names.query, &config.names.key, &config.names.value}) *name += "_proj";
  config.eps = settings.positive("layer_norm_eps", 1e-7);
  config.token_types = settings.integer("type_vocab_size", 0, max_size, 0);
  config.embedding_width = settings.integer("embedding_size", 1, max_size, config.width);
  if (config.embedding_width != config.width) config.widening = "embeddings.embed_proj";
  config.widens_before_norm = true;

  const std::vector<bool> terms = settings.subset("pos_att_type", {"c2p", "p2c"});
  config.scale /= std::sqrt(1.0 + terms[0] + terms[1]);
  if (settings.flag("relative_attention", false) && (terms[0] || terms[1]))
    config.relative = relative_config(settings, terms, config.positions);
  if (!settings.flag("position_biased_input", true)) config.positions = 0;

  config.convolution_size = settings.integer("conv_kernel_size", 0, max_convolution_size, 0);
  if (config.convolution_size == 0) return config;
  if (config.convolution_size % 2 == 0) settings.refuse("conv_kernel_size", "odd");
  settings.integer("conv_groups", 1, 1, 1);
  config.convolution_activation = activation_of(settings, "conv_act", "tanh");
  return config;
}

}  // namespace

Config read_config(const std::string& path) {
  const std::vector<std::pair<std::string, Config (*)(const Settings&)>> families = {
      {"bert", bert},         {"distilbert", distilbert}, {"roberta", roberta},   {"xlm-roberta", roberta},
      {"camembert", roberta}, {"albert", albert},         {"deberta-v2", deberta}};
  const Settings settings(path);
  return pick(settings, "model_type", families)(settings);
}

}  // namespace inlay::ops::encoding

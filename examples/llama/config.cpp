#include "config.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "common/json_file.hpp"

namespace {

std::int64_t size_of(const Json& json, const std::string& key, std::int64_t otherwise = 0) {
  const Json& value = member(json, key);
  if (value.is_null() && otherwise > 0) return otherwise;
  if (!value.is_number_integer() || value < 1 || value > (1 << 24)) {
    throw std::runtime_error(key + " must be a whole number from 1 to 2^24");
  }
  return value.get<std::int64_t>();
}

float positive(const Json& json, const std::string& key, float otherwise = 0) {
  const auto value = get<float>(json, key, otherwise);
  if (!(value > 0 && std::isfinite(value))) throw std::runtime_error(key + " must be positive");
  return value;
}

/// In f32 throughout, as the models were trained.
std::vector<float> frequencies_of(std::int64_t head_size, float theta) {
  std::vector<float> frequencies;
  for (std::int64_t place = 0; place < head_size; place += 2) {
    frequencies.push_back(
        1 / std::pow(theta, static_cast<float>(place) / static_cast<float>(head_size)));
  }
  return frequencies;
}

std::vector<float> read_frequencies(const Json& json, std::int64_t head_size) {
  // transformers 5 renamed rope_scaling, and moved rope_theta into it.
  const Json& scaling = member(json, "rope_scaling");
  const Json& rope = scaling.is_null() ? member(json, "rope_parameters") : scaling;
  for (const Json* place : {&json, &rope}) require(*place, "partial_rotary_factor", 1);
  std::vector<float> frequencies =
      frequencies_of(head_size, positive(rope, "rope_theta", positive(json, "rope_theta", 10000)));
  const auto type = get<std::string>(rope, "rope_type", get<std::string>(rope, "type", "default"));
  if (type == "default") return frequencies;
  if (type != "linear" && type != "llama3") {
    throw std::runtime_error("rope_type \"" + type + "\" is not supported");
  }
  for (float& frequency : frequencies) {
    // Llama 3 slows only the pairs that made few turns over the context that it first had.
    float kept = 0;
    if (type == "llama3") {
      const float turns = frequency * positive(rope, "original_max_position_embeddings") /
                          (2 * std::numbers::pi_v<float>);
      const float few = positive(rope, "low_freq_factor");
      kept = std::clamp((turns - few) / (positive(rope, "high_freq_factor") - few), 0.F, 1.F);
    }
    frequency = ((1 - kept) * frequency / positive(rope, "factor")) + (kept * frequency);
  }
  return frequencies;
}

void add_end_tokens(const Json& json, std::set<Token>& tokens) {
  const std::string key = "eos_token_id";
  const Tokens given =
      member(json, key).is_number() ? Tokens{get<Token>(json, key)} : get<Tokens>(json, key, {});
  tokens.insert(given.begin(), given.end());
}

}  // namespace

Config Config::read(const std::filesystem::path& folder) {
  Config config;
  read_json(folder / "config.json", [&](const Json& json) {
    require(json, "model_type", "llama");
    require(json, "hidden_act", "silu");
    require(json, "attention_bias", false);
    require(json, "mlp_bias", false);
    require(json, "quantization_config", nullptr);
    config.layers = size_of(json, "num_hidden_layers");
    config.width = size_of(json, "hidden_size");
    config.hidden = size_of(json, "intermediate_size");
    config.heads = size_of(json, "num_attention_heads");
    config.key_heads = size_of(json, "num_key_value_heads", config.heads);
    config.head_size = size_of(json, "head_dim", config.width / config.heads);
    config.vocabulary = size_of(json, "vocab_size");
    config.positions = size_of(json, "max_position_embeddings", 2048);
    if (config.heads % config.key_heads != 0) {
      throw std::runtime_error("num_key_value_heads must divide num_attention_heads");
    }
    if (config.head_size % 2 != 0) throw std::runtime_error("head_dim must be even");
    config.is_tied = get(json, "tie_word_embeddings", false);
    config.epsilon = positive(json, "rms_norm_eps", 1e-6F);
    config.frequencies = read_frequencies(json, config.head_size);
    add_end_tokens(json, config.end_tokens);
  });
  if (const auto file = folder / "generation_config.json"; exists(file)) {
    read_json(file, [&](const Json& json) { add_end_tokens(json, config.end_tokens); });
  }
  return config;
}

Config Config::of_shape(const std::string& name) {
  const bool is_small = name == "1b";
  const std::int64_t head_size = is_small ? 64 : 128;
  return {.layers = is_small ? 16 : 32,
          .width = is_small ? 2048 : 4096,
          .hidden = is_small ? 8192 : 14336,
          .heads = 32,
          .key_heads = 8,
          .head_size = head_size,
          .vocabulary = 128256,
          .positions = 131072,
          .is_tied = is_small,
          .frequencies = frequencies_of(head_size, 500000)};
}

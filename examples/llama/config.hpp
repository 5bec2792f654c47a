#pragma once

#include <cstdint>
#include <filesystem>
#include <set>
#include <string>
#include <vector>

using Token = std::int32_t;
using Tokens = std::vector<Token>;

struct Config {
  /// From config.json and, if it is there, generation_config.json.
  static Config read(const std::filesystem::path& folder);
  /// "1b" has the sizes of Llama 3.2 1B, and "8b" those of Llama 3.1 8B.
  static Config of_shape(const std::string& name);

  std::int64_t layers = 0;
  std::int64_t width = 0;
  /// The width of the MLP.
  std::int64_t hidden = 0;
  std::int64_t heads = 0;
  std::int64_t key_heads = 0;
  std::int64_t head_size = 0;
  std::int64_t vocabulary = 0;
  /// The most tokens that a sequence may have.
  std::int64_t positions = 0;
  /// Whether the embedding is also the matrix that gives the logits.
  bool is_tied = false;
  double epsilon = 1e-5;
  /// For each pair of a head, the radians that it turns by from one position to the next.
  std::vector<float> frequencies{};
  std::set<Token> end_tokens{};
};

#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <unordered_map>
#include <vector>

#include "config.hpp"
#include "regex.hpp"

/// Byte-level BPE, as the `tokenizers` package reads it from tokenizer.json.
class Tokenizer {
 public:
  /// Every token must be below `vocabulary`.
  Tokenizer(const std::filesystem::path& file, std::int64_t vocabulary);

  /// Bare text, such as a chat's, which spells out its own special tokens.
  Tokens encode(std::string_view text) const;
  /// With those that the model expects round a document, such as a beginning of text.
  Tokens encode_document(std::string_view text) const;
  /// A token's bytes, which may be part of a character. A special token has none.
  const std::string& decode(Token token) const { return bytes_.at(token); }

 private:
  struct Merge {
    /// The lowest is merged first.
    std::size_t rank;
    Token result;
  };

  Token checked(const nlohmann::json& token) const;
  void read_model(const nlohmann::json& model);
  void read_added_tokens(const nlohmann::json& tokens);
  void read_pre_tokenizer(const nlohmann::json& stage, bool is_last);
  void read_post_processor(const nlohmann::json& stage);
  void split(std::string_view text, std::size_t stage, Tokens& tokens) const;
  void merge(std::string_view word, Tokens& tokens) const;

  std::vector<std::string> bytes_;
  std::unordered_map<std::string, Token> by_bytes_;
  std::unordered_map<std::string, Token> added_;
  std::map<std::pair<Token, Token>, Merge> merges_;
  bool takes_whole_words_ = false;
  /// Each cuts the pieces that the one before left. The first `added_stages_` find added tokens.
  std::vector<Regex> stages_;
  std::size_t added_stages_ = 0;
  Tokens prefix_;
  Tokens suffix_;
};

/// Takes the whole UTF-8 characters off the front of `bytes`, and leaves one that has only begun.
/// Bytes that are no character become U+FFFD.
std::string take_characters(std::string& bytes, bool is_last);

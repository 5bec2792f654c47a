#include "tokenizer.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <optional>
#include <queue>

#include "common/json_file.hpp"

namespace {

/// The vocabulary spells each byte as a printable character: itself, or else one from U+0100 on.
std::optional<std::string> bytes_of(const std::string& spelling) {
  static const std::vector<int> byte_of_character = [] {
    std::vector<int> table(256, -1);
    for (int byte = 0; byte < 256; ++byte) {
      const bool is_printable = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
      (is_printable ? table[byte] : table.emplace_back()) = byte;
    }
    return table;
  }();
  std::string bytes;
  for (std::size_t at = 0; at < spelling.size(); ++at) {
    std::size_t character = static_cast<unsigned char>(spelling[at]);
    if (character >= 0xC0) character = ((character - 0xC0) * 64) + (spelling[++at] & 63);
    if (character >= byte_of_character.size() || byte_of_character[character] < 0) return {};
    bytes += static_cast<char>(byte_of_character[character]);
  }
  return bytes;
}

std::string escaped(const std::string& text) {
  std::string pattern;
  for (const char letter : text) {
    if (std::string_view{R"(\^$.|?*+()[]{})"}.find(letter) != std::string::npos) pattern += '\\';
    pattern += letter;
  }
  return pattern;
}

}  // namespace

Tokens Tokenizer::encode(std::string_view text) const {
  Tokens tokens;
  split(text, 0, tokens);
  return tokens;
}

Tokens Tokenizer::encode_document(std::string_view text) const {
  Tokens tokens = prefix_;
  split(text, 0, tokens);
  tokens.insert(tokens.end(), suffix_.begin(), suffix_.end());
  return tokens;
}

void Tokenizer::split(std::string_view text, std::size_t stage, Tokens& tokens) const {
  if (stage == stages_.size()) return merge(text, tokens);
  stages_[stage].split(text, [&](std::string_view piece, bool is_match) {
    if (is_match && stage < added_stages_) return tokens.push_back(added_.at(std::string{piece}));
    split(piece, stage + 1, tokens);
  });
}

void Tokenizer::merge(std::string_view word, Tokens& tokens) const {
  if (takes_whole_words_ && by_bytes_.contains(std::string{word})) {
    return tokens.push_back(by_bytes_.at(std::string{word}));
  }
  // By the place of their first byte. As in `tokenizers`, a byte that has no token is dropped.
  std::map<std::size_t, Token> symbols;
  for (std::size_t at = 0; at < word.size(); ++at) {
    const auto found = by_bytes_.find(std::string(1, word[at]));
    if (found != by_bytes_.end()) symbols[at] = found->second;
  }
  const auto merge_at = [&](auto left) -> const Merge* {
    if (left == symbols.end() || std::next(left) == symbols.end()) return nullptr;
    const auto found = merges_.find({left->second, std::next(left)->second});
    return found == merges_.end() ? nullptr : &found->second;
  };
  using RankAndPlace = std::pair<std::size_t, std::size_t>;
  std::priority_queue<RankAndPlace, std::vector<RankAndPlace>, std::greater<>> queue;
  const auto consider = [&](auto left) {
    if (const Merge* merge = merge_at(left)) queue.emplace(merge->rank, left->first);
  };
  for (auto left = symbols.begin(); left != symbols.end(); ++left) consider(left);
  while (!queue.empty()) {
    const auto [rank, place] = queue.top();
    queue.pop();
    const auto left = symbols.find(place);
    const Merge* const merge = merge_at(left);
    // An earlier merge may have taken either symbol.
    if (merge == nullptr || merge->rank != rank) continue;
    left->second = merge->result;
    symbols.erase(std::next(left));
    consider(left);
    if (left != symbols.begin()) consider(std::prev(left));
  }
  for (const auto& [place, token] : symbols) tokens.push_back(token);
}

Tokenizer::Tokenizer(const std::filesystem::path& file, std::int64_t vocabulary)
    : bytes_(vocabulary) {
  read_json(file, [&](const Json& json) {
    require(json, "normalizer", nullptr);
    read_model(json.at("model"));
    read_added_tokens(member(json, "added_tokens"));
    read_pre_tokenizer(member(json, "pre_tokenizer"), true);
    read_post_processor(member(json, "post_processor"));
  });
}

Token Tokenizer::checked(const Json& token) const {
  if (token.is_number_unsigned() && token < bytes_.size()) return token.get<Token>();
  throw std::runtime_error("has a token that is not below config.json's vocab_size");
}

void Tokenizer::read_model(const Json& model) {
  require(model, "type", "BPE");
  require(model, "byte_fallback", false);
  require(model, "dropout", 0);
  require(model, "continuing_subword_prefix", "");
  require(model, "end_of_word_suffix", "");
  takes_whole_words_ = get(model, "ignore_merges", false);
  const Json& vocabulary = model.at("vocab");
  for (const auto& [spelling, token] : vocabulary.items()) {
    const std::optional<std::string> bytes = bytes_of(spelling);
    bytes_[checked(token)] = bytes.value_or(spelling);
    if (bytes) by_bytes_[*bytes] = checked(token);
  }
  for (int byte = 0; byte < 256; ++byte) {
    if (!by_bytes_.contains({static_cast<char>(byte)})) require(model, "unk_token", nullptr);
  }
  std::size_t rank = 0;
  for (const Json& entry : model.at("merges")) {
    // Older files have "left right" in place of a pair.
    const std::string both = entry.is_string() ? entry : entry.at(0);
    const std::string left = entry.is_string() ? both.substr(0, both.find(' ')) : both;
    const std::string right =
        entry.is_string() ? both.substr(left.size() + 1) : entry.at(1).get<std::string>();
    merges_[{checked(vocabulary.at(left)), checked(vocabulary.at(right))}] = {
        rank++, checked(vocabulary.at(left + right))};
  }
}

void Tokenizer::read_added_tokens(const Json& tokens) {
  // Those that are not `normalized` are found first.
  std::array<std::set<std::string, std::greater<>>, 2> contents;
  for (const Json& entry : tokens) {
    for (const char* key : {"single_word", "lstrip", "rstrip"}) require(entry, key, false);
    const auto content = get<std::string>(entry, "content");
    added_[content] = checked(member(entry, "id"));
    bytes_[added_[content]] = get(entry, "special", false) ? "" : content;
    contents.at(get(entry, "normalized", false) ? 1 : 0).insert(content);
  }
  for (const auto& alternatives : contents) {
    // In descending order a token comes before its prefixes, so the longest wins.
    std::string pattern;
    for (const std::string& content : alternatives) pattern += '|' + escaped(content);
    if (!pattern.empty()) stages_.emplace_back(pattern.substr(1));
  }
  added_stages_ = stages_.size();
}

void Tokenizer::read_pre_tokenizer(const Json& stage, bool is_last) {
  const auto type = get<std::string>(stage, "type", "none");
  if (type == "Sequence" && !stage.at("pretokenizers").empty()) {
    const Json& parts = stage.at("pretokenizers");
    for (const Json& part : parts) read_pre_tokenizer(part, is_last && &part == &parts.back());
  } else if (type == "ByteLevel" && is_last) {
    require(stage, "add_prefix_space", false);
    if (!get(stage, "use_regex", true)) return;
    stages_.emplace_back(
        R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)");
  } else if (type == "Digits" && !is_last) {
    stages_.emplace_back(get(stage, "individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)");
  } else if (type == "Split" && !is_last) {
    require(stage, "behavior", "Isolated");
    stages_.emplace_back(get<std::string>(stage.at("pattern"), "Regex"));
  } else {
    throw std::runtime_error("pre_tokenizer \"" + type +
                             "\" is not supported: only Digits and Split are, and then ByteLevel");
  }
}

void Tokenizer::read_post_processor(const Json& stage) {
  if (member(stage, "type") == "Sequence") {
    for (const Json& part : stage.at("processors")) read_post_processor(part);
  } else if (member(stage, "type") == "TemplateProcessing") {
    Tokens* side = &prefix_;
    for (const Json& item : stage.at("single")) {
      if (item.contains("Sequence")) {
        side = &suffix_;
        continue;
      }
      const Json& special =
          stage.at("special_tokens").at(get<std::string>(item.at("SpecialToken"), "id"));
      for (const Json& token : special.at("ids")) side->push_back(checked(token));
    }
  } else {
    require(stage, "type", "ByteLevel");
  }
}

std::string take_characters(std::string& bytes, bool is_last) {
  std::size_t whole = bytes.size();
  for (std::size_t back = 1; !is_last && back <= std::min<std::size_t>(3, bytes.size()); ++back) {
    // A character's first byte has a leading 1 for each of its bytes, and the others have one.
    const std::size_t ones = std::countl_one(static_cast<unsigned char>(bytes[whole - back]));
    if (ones == 1) continue;
    if (ones > back) whole -= back;
    break;
  }
  const Json taken = bytes.substr(0, whole);
  bytes.erase(0, whole);
  const std::string repaired = taken.dump(-1, ' ', false, Json::error_handler_t::replace);
  return get<std::string>(parse_json_object("{\"text\":" + repaired + '}'), "text");
}

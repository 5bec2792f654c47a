#include "plan/choice.hpp"

#include <algorithm>

namespace gemmet::detail {
namespace {

constexpr std::string_view rule_text = "rule";
/// Far deeper than the planner goes. It bounds the recursion on a damaged store.
constexpr int max_depth = 32;

/// Removes `prefix`, if the text starts with it.
bool consume(std::string_view& text, char prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(1);
  return true;
}

std::string take_word(std::string_view& text, std::string_view terminators) {
  std::string word{text.substr(0, text.find_first_of(terminators))};
  text.remove_prefix(word.size());
  return word;
}

std::optional<Choice> take_choice(std::string_view& text, int depth) {
  Choice choice{take_word(text, ":>(,)")};
  if (choice.candidate.empty() || depth > max_depth) return std::nullopt;
  if (choice.candidate == rule_text) return Choice{};
  if (consume(text, ':')) choice.variant = take_word(text, ">(,)");
  if (!consume(text, '>')) return choice;
  const bool is_list = consume(text, '(');
  do {
    std::optional<Choice> part = take_choice(text, depth + 1);
    if (!part) return std::nullopt;
    choice.parts.push_back(std::move(*part));
  } while (is_list && consume(text, ','));
  if (is_list && (choice.parts.size() < 2 || !consume(text, ')'))) return std::nullopt;
  return choice;
}

}  // namespace

std::string to_text(const Choice& choice) {
  if (choice.is_rule()) return std::string{rule_text};
  std::string text = choice.candidate;
  if (!choice.variant.empty()) text += ':' + choice.variant;
  if (std::ranges::all_of(choice.parts, &Choice::is_rule)) return text;
  if (choice.parts.size() == 1) return text + '>' + to_text(choice.parts.front());
  text += ">(";
  for (const Choice& part : choice.parts) text += to_text(part) + ',';
  text.back() = ')';
  return text;
}

std::optional<Choice> parse_choice(std::string_view text) {
  std::optional<Choice> choice = take_choice(text, 0);
  if (!text.empty()) return std::nullopt;
  return choice;
}

}  // namespace gemmet::detail

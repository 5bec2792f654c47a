#include "lists/words.hpp"

#include <algorithm>
#include <cctype>

#include "core/errors.hpp"
#include "core/text.hpp"

namespace gemmet::tools {

std::string printable(std::string_view text) {
  std::string shown{text};
  for (char& letter : shown) {
    if (letter < ' ' || letter > '~') letter = letter == '\t' || letter == '\n' ? ' ' : '?';
  }
  return shown;
}

std::string plain_text(std::string_view text) {
  std::string plain = printable(text);
  plain.erase(plain.find_last_not_of(' ') + 1);
  plain.erase(0, plain.find_first_not_of(' '));
  for (char& letter : plain) letter = static_cast<char>(std::tolower(letter));
  return plain;
}

std::string comma_separated(std::span<const std::string_view> words) {
  std::string text;
  for (const std::string_view word : words) text.append(text.empty() ? "" : ", ").append(word);
  return text;
}

std::size_t indent_of(std::string_view line) {
  return std::min(line.find_first_not_of(" \t"), line.size());
}

std::int64_t whole_number(std::string_view text, std::string_view name, std::int64_t least,
                          std::optional<std::int64_t> fallback) {
  using detail::refuse;
  if (text.empty() && fallback) return *fallback;
  if (text.empty()) refuse(name, "'' is no number: it is needed, and is empty or missing");
  // Data frames write whole numbers as "64.0". "64.000" may mean thousands, so it is refused.
  const std::string_view digits = text.substr(0, text.size() - (text.ends_with(".0") ? 2 : 0));
  std::int64_t value = 0;
  const auto [stop, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  if (error == std::errc::result_out_of_range) refuse(name, "'{}' is too large", text);
  if (error != std::errc{} || stop != digits.data() + digits.size()) {
    refuse(name, "'{}' is not a whole number in plain digits", text);
  }
  if (value < least) refuse(name, "must be {} or more, not {}", least, value);
  return value;
}

bool is_zero(std::string_view number) { return detail::number_in<double>(number) == 0; }

}  // namespace gemmet::tools

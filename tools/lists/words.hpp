#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace gemmet::tools {

inline constexpr std::size_t nowhere = std::string_view::npos;
inline constexpr std::string_view decimal_digits = "0123456789";

inline bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
inline bool is_lower(char letter) { return letter >= 'a' && letter <= 'z'; }
inline bool is_upper(char letter) { return letter >= 'A' && letter <= 'Z'; }
inline bool is_in_name(char letter) {
  return is_digit(letter) || is_lower(letter) || is_upper(letter) || letter == '_';
}

/// Bytes that a terminal would act on become '?'.
std::string printable(std::string_view text);
/// That, trimmed and in lower case.
std::string plain_text(std::string_view text);
std::string comma_separated(std::span<const std::string_view> words);
std::size_t indent_of(std::string_view line);
inline std::string_view unindented(std::string_view line) { return line.substr(indent_of(line)); }

/// Empty text is `fallback`, if there is one. Throws InvalidArgument about `name`.
std::int64_t whole_number(std::string_view text, std::string_view name, std::int64_t least,
                          std::optional<std::int64_t> fallback = {});
bool is_zero(std::string_view number);

}  // namespace gemmet::tools

#pragma once

#include <charconv>
#include <optional>
#include <string_view>
#include <utility>

namespace gemmet::detail {

/// Removes and returns what comes before the first `separator`, or else all. The separator goes
/// too.
inline std::string_view take_until(std::string_view& text, char separator) {
  const std::size_t end = text.find(separator);
  if (end == std::string_view::npos) return std::exchange(text, {});
  const std::string_view taken{text.data(), end};
  text.remove_prefix(end + 1);
  return taken;
}

/// Empty unless all of `text` is one number that the type can hold.
template <class Number>
std::optional<Number> number_in(std::string_view text) {
  Number value{};
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || stop != text.data() + text.size()) return std::nullopt;
  return value;
}

}  // namespace gemmet::detail

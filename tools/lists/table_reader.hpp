#pragma once

#include <cstdint>
#include <istream>
#include <optional>
#include <string>
#include <vector>

namespace gemmet::tools {

inline constexpr std::size_t most_line_bytes = std::size_t{64} << 10U;

/// The lines of a text file as people save it: with a byte-order mark or not, in UTF-16 too,
/// and with any line ending.
class LineReader {
 public:
  explicit LineReader(std::istream& input);

  /// Empty at the end.
  std::optional<std::string> next();
  /// Whether that was only the first most_line_bytes of its line, whose rest will be passed over.
  bool is_cut() const { return is_cut_; }
  /// Of the line last returned, from 1.
  std::int64_t line_number() const { return line_number_; }

 private:
  int next_character();

  enum class Encoding : std::uint8_t { bytes, little_endian, big_endian };
  std::streambuf& input_;
  Encoding encoding_ = Encoding::bytes;
  bool after_carriage_return_ = false;
  bool is_cut_ = false;
  std::int64_t line_number_ = 0;
};

/// Bytes that a terminal would act on become '?'.
std::string printable(std::string_view text);
/// That, trimmed and in lower case.
std::string plain_text(std::string_view text);
/// A line's cells, unquoted, as plain text.
std::vector<std::string> split_cells(const std::string& line, char separator);

/// Empty text is `fallback`, if there is one. Throws InvalidArgument about `name`.
std::int64_t whole_number(std::string_view text, std::string_view name, std::int64_t least,
                          std::optional<std::int64_t> fallback = {});
bool is_zero(std::string_view number);

}  // namespace gemmet::tools

#pragma once

#include <cstdint>
#include <istream>
#include <optional>
#include <string>
#include <vector>

namespace gemmet::tools {

/// The lines of a text file as people save it: with a byte-order mark or not, in UTF-16 too,
/// and with any line ending.
class LineReader {
 public:
  explicit LineReader(std::istream& input);

  /// Empty at the end. Throws InvalidArgument for a line of more than 64 KiB.
  std::optional<std::string> next();
  /// Of the line last returned, from 1.
  std::int64_t line_number() const { return line_number_; }

 private:
  int next_character();

  enum class Encoding : std::uint8_t { bytes, little_endian, big_endian };
  std::streambuf& input_;
  Encoding encoding_ = Encoding::bytes;
  bool after_carriage_return_ = false;
  std::int64_t line_number_ = 0;
};

/// A line's cells, unquoted, trimmed and in lower case. Bytes that a terminal would act on become
/// '?'.
std::vector<std::string> split_cells(const std::string& line, char separator);

}  // namespace gemmet::tools

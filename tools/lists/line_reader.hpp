#pragma once

#include <iconv.h>

#include <cstdint>
#include <istream>
#include <memory>
#include <optional>
#include <string>

namespace gemmet::tools {

inline constexpr std::size_t most_line_bytes = std::size_t{64} << 10U;

struct Line {
  enum class End : std::uint8_t {
    line_break,
    /// It is longer than most_line_bytes, and goes on in the next piece.
    more,
    /// The file stops in it.
    file
  };

  std::string text;
  /// From 1.
  std::int64_t number = 0;
  End end = End::line_break;
};

/// The lines of a text file with any line ending, in UTF-8 or, after a byte-order mark, in UTF-16.
class LineReader {
 public:
  explicit LineReader(std::istream& input);

  /// Empty at the end. Throws InvalidArgument for bad UTF-16.
  std::optional<Line> next();
  /// Of the line that was last begun.
  std::int64_t line_number() const { return number_; }

 private:
  bool read_bytes();
  bool fill_text();

  std::streambuf& input_;
  std::unique_ptr<void, int (*)(iconv_t)> utf16_{nullptr, iconv_close};
  /// Read and not yet decoded.
  std::string bytes_;
  std::string text_;
  std::size_t at_ = 0;
  bool is_in_line_ = false;
  bool is_after_carriage_return_ = false;
  std::int64_t number_ = 0;
};

}  // namespace gemmet::tools

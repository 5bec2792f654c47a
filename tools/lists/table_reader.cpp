#include "lists/table_reader.hpp"

#include <cctype>

#include "core/errors.hpp"

namespace gemmet::tools {
namespace {

constexpr int end_of_file = std::char_traits<char>::eof();
constexpr std::size_t most_line_bytes = std::size_t{64} << 10U;

std::string trimmed(const std::string& text) {
  const std::size_t first = text.find_first_not_of(' ');
  return first == std::string::npos ? ""
                                    : text.substr(first, text.find_last_not_of(' ') - first + 1);
}

}  // namespace

LineReader::LineReader(std::istream& input) : input_(*input.rdbuf()) {
  const int first = input_.sgetc();
  if (first != 0xff && first != 0xfe) return;
  encoding_ = first == 0xff ? Encoding::little_endian : Encoding::big_endian;
  next_character();
}

int LineReader::next_character() {
  const int first = input_.sbumpc();
  if (encoding_ == Encoding::bytes || first == end_of_file) return first;
  const int second = input_.sbumpc();
  if (second == end_of_file) return end_of_file;
  const int unit =
      encoding_ == Encoding::little_endian ? first + (second * 256) : (first * 256) + second;
  return unit < 0x80 ? unit : '?';
}

std::optional<std::string> LineReader::next() {
  int character = next_character();
  if (after_carriage_return_ && character == '\n') character = next_character();
  if (character == end_of_file) return std::nullopt;
  ++line_number_;
  std::string line;
  for (; character != end_of_file && character != '\n' && character != '\r';
       character = next_character()) {
    if (line.size() == most_line_bytes) {
      detail::refuse("line", "is longer than {} bytes", most_line_bytes);
    }
    line.push_back(static_cast<char>(character));
  }
  after_carriage_return_ = character == '\r';
  if (line.starts_with("\xef\xbb\xbf")) line.erase(0, 3);
  // Spreadsheets pad cells with no-break spaces.
  for (std::size_t at = 0; (at = line.find("\xc2\xa0", at)) != std::string::npos;) {
    line.erase(at, 1);
    line[at] = ' ';
  }
  return line;
}

std::vector<std::string> split_cells(const std::string& line, char separator) {
  std::vector<std::string> cells{1};
  bool is_quoted = false;
  for (const char character : line) {
    const auto byte = static_cast<unsigned char>(character);
    if (character == '"') {
      is_quoted = !is_quoted;
    } else if (character == separator && !is_quoted) {
      cells.emplace_back();
    } else if (character == '\t') {
      cells.back() += ' ';
    } else {
      cells.back() += byte < 0x20 || byte >= 0x7f ? '?' : static_cast<char>(std::tolower(byte));
    }
  }
  for (std::string& cell : cells) cell = trimmed(cell);
  return cells;
}

}  // namespace gemmet::tools

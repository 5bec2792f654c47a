#include "lists/table_reader.hpp"

#include <cctype>

#include "core/errors.hpp"
#include "core/text.hpp"

namespace gemmet::tools {
namespace {

constexpr int end_of_file = std::char_traits<char>::eof();

bool ends_line(int character) {
  return character == end_of_file || character == '\n' || character == '\r';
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
  if (std::exchange(is_cut_, false)) {
    while (!ends_line(character)) character = next_character();
    after_carriage_return_ = character == '\r';
    character = next_character();
  }
  if (after_carriage_return_ && character == '\n') character = next_character();
  if (character == end_of_file) return std::nullopt;
  ++line_number_;
  std::string line;
  for (; !ends_line(character); character = next_character()) {
    is_cut_ = line.size() == most_line_bytes;
    if (is_cut_) break;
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

std::string printable(std::string_view text) {
  std::string shown{text};
  for (char& letter : shown) {
    if (letter < ' ' || letter > '~') letter = letter == '\t' ? ' ' : '?';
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

std::vector<std::string> split_cells(const std::string& line, char separator) {
  std::vector<std::string> cells{1};
  bool is_quoted = false;
  for (const char character : line) {
    if (character == '"') {
      is_quoted = !is_quoted;
    } else if (character == separator && !is_quoted) {
      cells.emplace_back();
    } else {
      cells.back() += character;
    }
  }
  for (std::string& cell : cells) cell = plain_text(cell);
  return cells;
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

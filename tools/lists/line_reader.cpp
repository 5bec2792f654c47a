#include "lists/line_reader.hpp"

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include "core/errors.hpp"
#include "lists/words.hpp"

namespace gemmet::tools {
namespace {

constexpr std::string_view replacement_character = "\xef\xbf\xbd";

void tidy(std::string& line) {
  // Files that were joined have a byte-order mark each.
  if (line.starts_with("\xef\xbb\xbf")) line.erase(0, 3);
  // Spreadsheets pad cells with no-break spaces.
  for (std::size_t at = 0; (at = line.find("\xc2\xa0", at)) != nowhere;) {
    line.erase(at, 1);
    line[at] = ' ';
  }
}

}  // namespace

LineReader::LineReader(std::istream& input) : input_(*input.rdbuf()) {
  read_bytes();
  if (!bytes_.starts_with("\xff\xfe") && !bytes_.starts_with("\xfe\xff")) return;
  iconv_t decoder = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<std::intptr_t>(decoder) == -1) {
    throw std::system_error(errno, std::generic_category(), "iconv cannot decode UTF-16");
  }
  utf16_.reset(decoder);
}

bool LineReader::read_bytes() {
  constexpr std::streamsize block_bytes = 1 << 16;
  const std::size_t held = bytes_.size();
  bytes_.resize(held + block_bytes);
  bytes_.resize(held + static_cast<std::size_t>(input_.sgetn(&bytes_[held], block_bytes)));
  return bytes_.size() > held;
}

bool LineReader::fill_text() {
  at_ = 0;
  text_.clear();
  do {
    if (!utf16_) {
      text_.swap(bytes_);
      continue;
    }
    text_.resize(2 * bytes_.size());
    char* from = bytes_.data();
    char* to = text_.data();
    std::size_t left = bytes_.size();
    std::size_t room = text_.size();
    const bool is_bad =
        iconv(utf16_.get(), &from, &left, &to, &room) == SIZE_MAX && errno == EILSEQ;
    bytes_.erase(0, bytes_.size() - left);
    text_.resize(text_.size() - room);
    // What comes before the fault is read first, so that the refusal names the right line.
    if (is_bad && text_.empty()) detail::refuse("text", "is not valid UTF-16");
  } while (text_.empty() && read_bytes());
  // The file stops within a character. Without a mark, 64 could pass for 6.
  if (text_.empty() && !std::exchange(bytes_, {}).empty()) text_ = replacement_character;
  return !text_.empty();
}

std::optional<Line> LineReader::next() {
  Line line{"", is_in_line_ ? number_ : ++number_, Line::End::more};
  while (line.end == Line::End::more && line.text.size() <= most_line_bytes) {
    if (at_ == text_.size() && !fill_text()) {
      if (line.text.empty() && !is_in_line_) return std::nullopt;
      line.end = Line::End::file;
    } else if (std::exchange(is_after_carriage_return_, false) && text_[at_] == '\n') {
      ++at_;
    } else {
      const auto rest = std::string_view{text_}.substr(at_, most_line_bytes + 1 - line.text.size());
      std::string_view part = rest.substr(0, rest.find('\n'));
      part = part.substr(0, part.find('\r'));
      line.text += part;
      at_ += part.size();
      if (part.size() == rest.size()) continue;
      is_after_carriage_return_ = text_[at_++] == '\r';
      line.end = Line::End::line_break;
    }
  }
  is_in_line_ = line.end == Line::End::more;
  tidy(line.text);
  return line;
}

}  // namespace gemmet::tools

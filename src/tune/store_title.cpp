#include "tune/store_title.hpp"

#include <filesystem>
#include <system_error>

#include "core/errors.hpp"
#include "core/text.hpp"

namespace gemmet::detail {
namespace {

constexpr std::size_t most_bytes_to_the_title = std::size_t{64} << 10U;

}  // namespace

std::string_view take_trimmed_line(std::string_view& text) {
  std::string_view line = take_until(text, '\n');
  if (line.starts_with("\xef\xbb\xbf")) line.remove_prefix(3);
  return line.substr(0, line.find_last_not_of(" \r") + 1);
}

bool is_blank_or_comment(std::string_view line) { return line.empty() || line.starts_with('#'); }

std::optional<std::uint64_t> format_in(std::string_view line) {
  if (!line.starts_with(store_title)) return std::nullopt;
  line.remove_prefix(store_title.size());
  // A later format may say more on this line.
  return number_in<std::uint64_t>(line.substr(0, line.find_first_not_of("0123456789")));
}

bool is_blank(const LockedFile& file) {
  // What is written after the blanks must leave the title within reach.
  return file.size() <= most_bytes_to_the_title / 2 &&
         file.read(0, file.size()).find_first_not_of(" \r\n") == std::string::npos;
}

std::optional<std::uint64_t> format_of(const LockedFile& file) {
  const std::string start = file.read(0, most_bytes_to_the_title);
  for (std::string_view text = start; !text.empty();) {
    const std::string_view line = take_trimmed_line(text);
    if (!is_blank_or_comment(line)) return format_in(line);
  }
  return is_blank(file) ? std::optional{store_format} : std::nullopt;
}

std::string no_store_message() {
  return fmt::format("is no store, as it does not start with '{}{}'", store_title, store_format);
}

void refuse_if_no_store(const std::string& path) {
  try {
    const std::filesystem::file_status status = std::filesystem::status(path);
    if (!exists(status)) return;
    if (!is_regular_file(status)) refuse(path, "is no store, as it is not a regular file");
    if (!format_of(LockedFile{path, LockedFile::Mode::read})) {
      refuse(path, "{}", no_store_message());
    }
  } catch (const std::system_error&) {
    return;  // The Store says why it cannot be read.
  }
}

}  // namespace gemmet::detail

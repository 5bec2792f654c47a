#include "lists/csv_record.hpp"

#include <csv.h>

#include <algorithm>
#include <memory>

#include "core/errors.hpp"
#include "lists/words.hpp"

namespace gemmet::tools {

CsvRecord parse_csv_record(std::string_view text, char separator) {
  // Within one line a stray quote, as in 5" disk, harms nothing.
  const bool is_strict = text.find('\n') != nowhere;
  csv_parser parser{};
  csv_init(&parser, CSV_REPALL_NL | (is_strict ? CSV_STRICT : 0));
  const std::unique_ptr<csv_parser, void (*)(csv_parser*)> owner{&parser, csv_free};
  csv_set_delim(&parser, static_cast<unsigned char>(separator));

  CsvRecord record{.cells = {}, .is_open = true};
  const auto on_cell = [](void* cell, std::size_t size, void* own) {
    static_cast<CsvRecord*>(own)->cells.push_back(plain_text({static_cast<char*>(cell), size}));
  };
  const auto on_end = [](int, void* own) { static_cast<CsvRecord*>(own)->is_open = false; };
  const std::string ended = std::string{text} + '\n';
  if (csv_parse(&parser, ended.data(), ended.size(), on_cell, on_end, &record) < ended.size()) {
    if (csv_error(&parser) != CSV_EPARSE) throw std::bad_alloc{};
    record.is_open = false;
    record.is_misquoted = true;
  }
  csv_fini(&parser, on_cell, nullptr, &record);
  if (record.cells.empty()) record.cells.emplace_back();
  return record;
}

std::string column_key(std::string_view name) {
  std::string key{name};
  std::erase_if(key, [](char letter) { return letter == '_' || letter == ' ' || letter == '-'; });
  return key;
}

std::string_view CsvRow::text(std::string_view column) const {
  const auto at =
      static_cast<std::size_t>(std::ranges::find(keys_, column_key(column)) - keys_.begin());
  return at < std::min(cells_.size(), keys_.size()) ? std::string_view{cells_[at]} : "";
}

std::int64_t CsvRow::number(std::string_view column, std::int64_t least,
                            std::optional<std::int64_t> fallback) const {
  return whole_number(text(column), column, least, fallback);
}

std::size_t CsvRow::choice(std::string_view column, std::span<const std::string_view> names) const {
  const auto found = std::ranges::find(names, text(column));
  if (found == names.end()) {
    detail::refuse(column, "'{}' is not one of {}", text(column), comma_separated(names));
  }
  return static_cast<std::size_t>(found - names.begin());
}

bool CsvRow::is_channels_last() const {
  const std::string_view layout = text("layout");
  if (!layout.empty() && layout != "nchw" && layout != "nhwc") {
    detail::refuse("layout", "'{}' is not nchw or nhwc", layout);
  }
  return layout != "nchw";
}

}  // namespace gemmet::tools

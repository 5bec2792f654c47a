#include "lists/csv_record.hpp"

#include <csv.h>

#include <memory>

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

}  // namespace gemmet::tools

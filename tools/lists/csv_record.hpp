#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gemmet::tools {

struct CsvRecord {
  /// Unquoted, as plain text. There is at least one.
  std::vector<std::string> cells;
  /// Whether the last cell's quote is still open, so that it goes on in the next line.
  bool is_open = false;
  /// Whether it has a line break and a stray quote, which may have swallowed rows.
  bool is_misquoted = false;
};

CsvRecord parse_csv_record(std::string_view text, char separator);

}  // namespace gemmet::tools

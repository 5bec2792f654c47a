#pragma once

#include <cstdint>
#include <optional>
#include <span>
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

/// "Trans A", "transa" and "trans_a" are one column, with one key.
std::string column_key(std::string_view name);

/// A record's cells, by the names of their columns. Bad ones throw InvalidArgument.
class CsvRow {
 public:
  CsvRow(std::span<const std::string> keys, std::span<const std::string> cells)
      : keys_(keys), cells_(cells) {}

  /// Empty if the column is absent.
  std::string_view text(std::string_view column) const;
  /// An empty cell is `fallback`, if there is one.
  std::int64_t number(std::string_view column, std::int64_t least,
                      std::optional<std::int64_t> fallback = {}) const;
  /// The cell's position among `names`.
  std::size_t choice(std::string_view column, std::span<const std::string_view> names) const;
  /// By the column `layout`, whose default is nhwc.
  bool is_channels_last() const;

 private:
  std::span<const std::string> keys_;
  std::span<const std::string> cells_;
};

}  // namespace gemmet::tools

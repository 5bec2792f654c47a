#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lists/workload_list.hpp"

namespace gemmet::tools {

struct CsvHeader;

/// The records of a table of problems, whose header may change on the way. The read functions throw
/// InvalidArgument for a bad one.
class CsvTable {
 public:
  /// For a message: those that each kind of table needs.
  static std::string needed_columns();
  static bool is_header(std::string_view text);
  /// Whether three cells or more are numbers, under any separator.
  static bool has_numbers(std::string_view text);

  bool has_header() const { return header_ != nullptr; }
  /// Names and a spreadsheet's errors start with '#' too, and their rows must not vanish.
  bool is_comment(std::string_view line) const;
  /// Whether a header or a row stops inside a quoted cell.
  bool is_open(std::string_view text) const;
  /// Whether read_row would give a problem.
  bool is_row(std::string_view text) const;

  /// If it is a header, the columns of it that mean nothing here.
  std::optional<std::vector<std::string>> read_header(std::string_view text);
  /// False for an empty row, and for any line above the first header.
  bool read_row(std::string_view text, WorkloadList::Entry& row) const;

 private:
  std::shared_ptr<const CsvHeader> header_;
};

}  // namespace gemmet::tools

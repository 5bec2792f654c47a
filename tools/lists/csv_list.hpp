#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lists/workload.hpp"

namespace gemmet::tools {

struct CsvHeader;

/// The lines of a table of problems, whose header may change on the way. Both readers throw
/// InvalidArgument for a bad line.
class CsvTable {
 public:
  static bool is_header(const std::string& line);

  bool has_header() const { return header_ != nullptr; }
  /// If the line is a header, the columns of it that mean nothing here.
  std::optional<std::vector<std::string>> read_header(const std::string& line);
  /// False for an empty row, and for any line above the first header.
  bool read_row(const std::string& line, WorkloadList::Entry& row) const;

 private:
  std::shared_ptr<const CsvHeader> header_;
};

}  // namespace gemmet::tools

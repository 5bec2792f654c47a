#pragma once

#include <memory>
#include <span>
#include <string_view>

namespace gemmet::tools {

class CsvRow;
class Workload;

/// A kind of CSV table, which is known by its header. Each string has columns between commas.
struct TableKind {
  std::string_view needed;
  std::string_view optional;
  /// A header with this column is of another kind.
  std::string_view unless{};
};

/// How a family's workloads are read from a list.
struct Family {
  const TableKind& table;
  /// Throws InvalidArgument. The columns that all tables have are left to the caller.
  /// Null for an operation of another family that shares the table.
  std::shared_ptr<Workload> (*read)(const CsvRow& row);
  /// Where families share a table: what its `op` column may name, and its own optional columns.
  std::span<const std::string_view> operations{};
  std::string_view own_columns{};
};

/// A header is of the first kind that it fits.
std::span<const Family* const> all_families();

}  // namespace gemmet::tools

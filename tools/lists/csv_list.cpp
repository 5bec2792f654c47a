#include "lists/csv_list.hpp"

#include <algorithm>

#include "core/errors.hpp"
#include "core/text.hpp"
#include "families/family.hpp"
#include "families/workload.hpp"
#include "lists/csv_record.hpp"
#include "lists/words.hpp"

namespace gemmet::tools {
namespace {

using detail::refuse;
using Cells = std::vector<std::string>;

constexpr std::string_view separators = ",;\t|";
constexpr std::string_view shared_columns = "set,name,dtype,epilogue,count";

/// Of columns between commas.
Cells keys_of(std::string_view columns) {
  Cells keys;
  while (!columns.empty()) keys.push_back(column_key(detail::take_until(columns, ',')));
  return keys;
}

}  // namespace

struct CsvHeader {
  char separator;
  Cells keys;
  /// Those that read its kind of table.
  std::vector<const Family*> families{};

  bool has(std::string_view key) const { return std::ranges::find(keys, key) != keys.end(); }
  bool is_of(const TableKind& table) const {
    return std::ranges::all_of(keys_of(table.needed),
                               [this](const auto& key) { return has(key); }) &&
           (table.unless.empty() || !has(column_key(table.unless)));
  }
  bool knows(std::string_view key) const {
    const auto is_among = [&](std::string_view columns) {
      return std::ranges::count(keys_of(columns), key) > 0;
    };
    return is_among(shared_columns) || std::ranges::any_of(families, [&](const Family* family) {
             return is_among(family->table.needed) || is_among(family->table.optional) ||
                    is_among(family->own_columns);
           });
  }
  bool starts_with_free_text() const {
    return keys.front() == "name" || keys.front() == "set" || !knows(keys.front());
  }
  /// Empty cells at the end of either do not count.
  bool fits(const Cells& cells) const {
    const auto used = [](const Cells& all) {
      return std::ranges::find_if_not(all.rbegin(), all.rend(), &std::string::empty).base() -
             all.begin();
    };
    return used(cells) <= std::ssize(keys) && std::ssize(cells) >= used(keys);
  }
};

namespace {

using Header = CsvHeader;

/// Every header has a column n, which rules out most lines of a log without splitting them.
bool has_word_n(std::string_view text) {
  const auto is_in_word = [&](std::size_t at) {
    return at < text.size() && text[at] != '_' && is_in_name(text[at]);
  };
  for (const char letter : {'n', 'N'}) {
    for (std::size_t at = 0; (at = text.find(letter, at)) != nowhere; ++at) {
      if (!is_in_word(at - 1) && !is_in_word(at + 1)) return true;
    }
  }
  return false;
}

std::optional<Header> header_in(std::string_view text) {
  if (!has_word_n(text)) return std::nullopt;
  for (const char separator : separators) {
    if (text.find(separator) == nowhere) continue;
    Header header{separator, parse_csv_record(text, separator).cells};
    for (std::string& key : header.keys) key = column_key(key);
    for (const Family* const family : all_families()) {
      if (header.families.empty() ? header.is_of(family->table)
                                  : &family->table == &header.families.front()->table) {
        header.families.push_back(family);
      }
    }
    if (!header.families.empty()) return header;
  }
  return std::nullopt;
}

/// Refuses a repeated column, and returns those that mean nothing here.
Cells unknown_columns(const Header& header) {
  Cells unknown;
  for (const std::string& key : header.keys) {
    if (key.empty()) continue;
    if (std::ranges::count(header.keys, key) > 1) refuse(key, "the header has this column twice");
    if (!header.knows(key)) unknown.push_back(key);
  }
  return unknown;
}

Cells cells_in(std::string_view text, char separator) {
  CsvRecord record = parse_csv_record(text, separator);
  if (record.is_open || record.is_misquoted) refuse("row", "a quote is not closed");
  return std::move(record.cells);
}

/// #N/A, #SPILL!, #### and their like, in any language: no spaces, and no lower-case letters.
bool is_spreadsheet_error(std::string_view cell, bool is_beside_sizes) {
  cell = cell.substr(0, cell.find_last_not_of(' ') + 1);
  if (cell.size() < 2 || is_digit(cell[1]) || cell.find(' ') != nowhere ||
      std::ranges::any_of(cell, is_lower)) {
    return false;
  }
  return is_beside_sizes || cell.ends_with('!') || cell.ends_with('?') || cell == "#N/A";
}

/// "bias+relu", "bias_relu", "relu bias" and so on.
Epilogue epilogue_in(const CsvRow& row) {
  std::string rest{row.text("epilogue")};
  const auto take = [&](std::string_view word) {
    const std::size_t at = rest.find(word);
    if (at != std::string::npos) rest.erase(at, word.size());
    return at != std::string::npos;
  };
  Epilogue epilogue{.bias = take("bias"), .residual = take("residual")};
  constexpr const char* joiners = "+_ ";
  rest.erase(0, rest.find_first_not_of(joiners));
  rest.erase(rest.find_last_not_of(joiners) + 1);
  if (!rest.empty() && rest != "none") epilogue.activation = Activation::parse(rest).kind();
  return epilogue;
}

std::shared_ptr<Workload> workload_in(const Header& header, const CsvRow& row) {
  std::vector<std::string_view> operations;
  for (const Family* const family : header.families) {
    if (std::shared_ptr<Workload> workload = family->read(row)) {
      const std::string_view dtype = row.text("dtype");
      if (!dtype.empty()) workload->dtype = parse_dtype(dtype, workload->dtypes());
      workload->epilogue = epilogue_in(row);
      return workload;
    }
    operations.insert(operations.end(), family->operations.begin(), family->operations.end());
  }
  refuse("op", "'{}' is neither an activation nor one of {}", row.text("op"),
         comma_separated(operations));
}

}  // namespace

std::string CsvTable::needed_columns() {
  std::vector<std::string_view> kinds;
  for (const Family* const family : all_families()) {
    if (std::ranges::count(kinds, family->table.needed) == 0) kinds.push_back(family->table.needed);
  }
  std::string text;
  for (const std::string_view kind : kinds) {
    text += kind == kinds.back() ? fmt::format("or {}", kind) : fmt::format("{}; ", kind);
  }
  return text;
}

bool CsvTable::is_header(std::string_view text) { return header_in(text).has_value(); }

bool CsvTable::has_numbers(std::string_view text) {
  return std::ranges::any_of(separators, [&](char separator) {
    return text.find(separator) != nowhere &&
           std::ranges::count_if(parse_csv_record(text, separator).cells, [](const auto& cell) {
             return detail::number_in<double>(cell).has_value();
           }) >= 3;
  });
}

bool CsvTable::is_comment(std::string_view line) const {
  const std::string_view text = unindented(line);
  if (!text.starts_with('#')) return false;
  if (const std::optional<Header> header = header_in(line)) return header->keys.front() != "#";
  if (!header_) return true;
  const CsvRecord record = parse_csv_record(line, header_->separator);
  const Cells& cells = record.cells;
  const bool has_sizes = std::any_of(cells.begin() + 1, cells.end(), [](const std::string& cell) {
    return detail::number_in<double>(cell) || cell.starts_with('#');
  });
  // The indent was a tab that ends an empty cell.
  if (cells.front().empty()) return !has_sizes;
  if (!header_->starts_with_free_text()) {
    return !is_spreadsheet_error(text.substr(0, text.find(header_->separator)), has_sizes);
  }
  if (text.starts_with("# ")) return !has_sizes || !header_->fits(cells);
  return !has_sizes && !record.is_open;
}

bool CsvTable::is_open(std::string_view text) const {
  if (text.find('"') == nowhere) return false;
  const std::optional<Header> found = header_in(text);
  const Header* const header = found ? &*found : header_.get();
  return header != nullptr && parse_csv_record(text, header->separator).is_open;
}

bool CsvTable::is_row(std::string_view text) const {
  try {
    WorkloadList::Entry row;
    return read_row(text, row);
  } catch (const Error&) {
    return false;
  }
}

std::optional<std::vector<std::string>> CsvTable::read_header(std::string_view text) {
  std::optional<Header> found = header_in(text);
  if (!found) return std::nullopt;
  cells_in(text, found->separator);  // An open quote would have swallowed the rows.
  header_ = std::make_shared<const Header>(std::move(*found));
  return unknown_columns(*header_);
}

bool CsvTable::read_row(std::string_view text, WorkloadList::Entry& row) const {
  if (!header_) return false;
  const Cells cells = cells_in(text, header_->separator);
  if (std::ranges::all_of(cells, &std::string::empty)) return false;
  if (!header_->fits(cells)) {
    refuse("row", "has {} cells, and the header has {}", cells.size(), header_->keys.size());
  }
  const CsvRow fields{header_->keys, cells};
  row = {workload_in(*header_, fields), fields.number("count", 1, 1)};
  return true;
}

}  // namespace gemmet::tools

#include "lists/list_reader.hpp"

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <system_error>

#include "core/errors.hpp"
#include "lists/csv_list.hpp"
#include "lists/findings.hpp"
#include "lists/line_reader.hpp"
#include "lists/log_reader.hpp"
#include "lists/words.hpp"

namespace gemmet::tools {
namespace {

using detail::refuse;

/// A file is a list until it shows a call. From there on it is a log, whose other lines are a
/// program's own output.
class ListReader {
 public:
  ListReader(std::istream& input, Findings& findings)
      : lines_(input), findings_(findings), log_(findings) {}

  void read() {
    try {
      while (std::optional<Line> line = lines_.next()) take(std::move(*line));
      log_.flush();
    } catch (const InvalidArgument& error) {
      throw InvalidArgument(findings_.located(lines_.line_number(), error.what()));
    }
    if (!log_.has_calls()) refuse_unless_a_valid_list();
    if (has_rows_ && headless_row_) {
      findings_.warn(*headless_row_, "rows above the first header are not read");
    }
    if (bad_row_) {
      findings_.warnings << *bad_row_ << "; in a log, lines that are no rows are passed over\n";
    }
    log_.give_warnings();
  }

 private:
  void refuse_unless_a_valid_list() const {
    if (bad_row_) throw InvalidArgument(*bad_row_);
    if (has_rows_) return;
    if (const auto& fault = log_.first_fault()) throw InvalidArgument(*fault);
    if (table_.has_header()) refuse(findings_.name, "there are no problems under the header");
    refuse(findings_.name, "no line is a call from a log, and no header names the columns {}",
           CsvTable::needed_columns());
  }

  void take(Line line) {
    if (log_.extends(line)) return;
    if (log_.has_calls()) {
      warn_of_a_list(line);
    } else if (!table_.is_comment(line.text)) {
      return take_record(std::move(line));
    }
    log_.take(std::move(line));
  }

  /// A header or a row, whose quoted cells may run over the lines that follow.
  void take_record(Line first) {
    std::string text = first.text;
    std::vector<Line> lines{std::move(first)};
    const auto is_too_long = [&] {
      return lines.back().end == Line::End::more || text.size() > most_line_bytes;
    };
    for (bool is_open = table_.is_open(text); is_open && !is_too_long();) {
      std::optional<Line> next = lines_.next();
      if (!next) break;
      text += '\n' + next->text;
      is_open = next->text.find('"') == nowhere || table_.is_open(text);
      lines.push_back(std::move(*next));
    }

    const std::int64_t number = lines.front().number;
    std::optional<std::string> fault;
    try {
      if (is_too_long() && table_.has_header()) {
        refuse("row", "is longer than {} bytes{}", most_line_bytes,
               lines.size() > 1 ? ", or a quote is not closed" : "");
      }
      if (!is_too_long() && (take_header(text, number) || take_row(text, number))) return;
    } catch (const InvalidArgument& error) {
      fault = findings_.located(number, error.what());
    }
    if (!headless_row_ && !table_.has_header() && CsvTable::has_numbers(text)) {
      headless_row_ = number;
    }
    const bool is_one_line = lines.size() == 1;
    for (Line& line : lines) {
      if (!log_.extends(line)) log_.take(std::move(line));
    }
    // Only the end of the file tells a list's bad row from a program's output.
    if (!bad_row_ && !(is_one_line && log_.has_calls())) bad_row_ = fault;
  }

  bool take_header(const std::string& text, std::int64_t number) {
    const std::optional<std::vector<std::string>> ignored = table_.read_header(text);
    if (!ignored) return false;
    for (const std::string& column : *ignored) {
      findings_.warn(number, fmt::format("ignoring the column '{}'", column));
    }
    return true;
  }

  bool take_row(const std::string& text, std::int64_t number) {
    WorkloadList::Entry row;
    try {
      if (!table_.read_row(text, row)) return false;
      findings_.list.add_calls(findings_.insert(row.workload), row.count);
    } catch (const Unsupported& reason) {
      findings_.list.skip(printable(reason.what()), row.count);
    }
    if (unindented(text).starts_with("# ")) {
      findings_.warn(number, "this is read as a row whose first cell starts with '#'");
    }
    has_rows_ = true;
    return true;
  }

  /// Benchmarks print their calls again as tables, so these are not read.
  void warn_of_a_list(const Line& line) {
    if (has_warned_of_a_list_ || table_.is_comment(line.text)) return;
    if (!CsvTable::is_header(line.text) && !table_.is_row(line.text)) return;
    findings_.warn(line.number, "a list below a log's calls is not read");
    has_warned_of_a_list_ = true;
  }

  LineReader lines_;
  Findings& findings_;
  CsvTable table_;
  LogReader log_;
  bool has_rows_ = false;
  /// The first, with its place and the cause.
  std::optional<std::string> bad_row_;
  /// The number of the first line of sizes that had no header above it.
  std::optional<std::int64_t> headless_row_;
  bool has_warned_of_a_list_ = false;
};

}  // namespace

WorkloadList read_list(std::istream& input, const std::string& name, const Overrides& overrides,
                       std::ostream& warnings) {
  Findings findings{name, overrides, warnings};
  ListReader{input, findings}.read();
  return std::move(findings.list);
}

WorkloadList read_list_file(const std::string& path, const Overrides& overrides) {
  if (path == "-") return read_list(std::cin, "<stdin>", overrides, std::cerr);
  std::ifstream file{path, std::ios::binary};
  if (!file) refuse(path, "{}", std::generic_category().message(errno));
  if (std::filesystem::is_directory(path)) refuse(path, "is a folder");
  return read_list(file, path, overrides, std::cerr);
}

}  // namespace gemmet::tools

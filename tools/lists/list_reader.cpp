#include "lists/list_reader.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <set>
#include <system_error>
#include <unordered_map>

#include "bench/operands.hpp"
#include "core/errors.hpp"
#include "core/text.hpp"
#include "lists/csv_list.hpp"
#include "lists/logs.hpp"
#include "lists/table_reader.hpp"

namespace gemmet::tools {
namespace {

using detail::refuse;

std::size_t indent_of(std::string_view line) {
  return std::min(line.find_first_not_of(" \t"), line.size());
}

/// A spreadsheet's error values start with # too, and their rows must not vanish.
bool is_comment(std::string_view text) {
  text.remove_prefix(indent_of(text));
  if (!text.starts_with('#')) return false;
  constexpr std::array errors{"#N/A", "#DIV/0!", "#REF!", "#VALUE!", "#NAME?", "#NUM!", "#NULL!"};
  return std::ranges::none_of(errors, [&](const char* error) { return text.starts_with(error); });
}

class ListReader {
 public:
  ListReader(std::istream& input, const std::string& name, const Overrides& overrides,
             std::ostream& warnings)
      : lines_(input), name_(name), overrides_(overrides), warnings_(warnings) {}

  WorkloadList read() && {
    try {
      while (const std::optional<std::string> line = lines_.next()) take_line(*line);
      end_item();
    } catch (const InvalidArgument& error) {
      throw InvalidArgument(fmt::format("{}:{}: {}", name_, number_, printable(error.what())));
    }
    if (!is_log_ && !table_.has_header()) {
      refuse(name_,
             "no line is a call from a log, and no header names the columns m,n,k; n,c,h,w,k,r,s; "
             "op,n,c; or routine,n");
    }
    if (!is_log_ && list_.entries().empty()) {
      refuse(name_, "there are no problems under the header");
    }
    return std::move(list_);
  }

 private:
  /// A call, or why gemmet cannot express it.
  struct Meaning {
    WorkloadList::Entry call{{}, 1};
    std::string why_skipped;
  };

  void take_line(const std::string& line) {
    const std::size_t indent = indent_of(line);
    const std::string_view text = std::string_view{line}.substr(indent);
    if (!item_.empty() && indent > item_indent_ && !text.starts_with("- ") && !lines_.is_cut() &&
        item_.size() < most_line_bytes) {
      item_ += '\n' + line;
      if (item_is_closed()) end_item();
      return;
    }
    end_item();
    number_ = lines_.line_number();
    if (text.empty() || is_comment(text)) return;
    if (lines_.is_cut()) {
      // A program's own output, such as a progress bar, may be of any length.
      if (!is_log_ || meaning_of(line, false)) {
        refuse("line", "is longer than {} bytes", most_line_bytes);
      }
      warn_once("a call would be missed in a line this long");
    } else if (const std::size_t start = item_start(text); start != std::string_view::npos) {
      item_ = line.substr(start == 0 ? 0 : indent + start);
      item_indent_ = indent;
      if (item_is_closed()) end_item();
    } else {
      take(line, false);
    }
  }

  /// An item in braces may follow a program's own output on its line.
  std::size_t item_start(std::string_view text) const {
    if (text.starts_with("- ") && !table_.has_header()) return 0;
    return may_be_rocblas_item(text) ? text.find("- {") : std::string_view::npos;
  }

  bool item_is_closed() const { return item_.find('}') != std::string::npos; }

  void end_item() {
    const std::string item = std::exchange(item_, "");
    if (may_be_rocblas_item(item)) return take(item, true);
    // It was only a bullet, and the lines under it may each be a call.
    for (std::string_view rest = item; !rest.empty(); ++number_) {
      const std::string line{detail::take_until(rest, '\n')};
      if (!is_comment(line)) take(line, false);
    }
  }

  void warn_once(std::string_view message) {
    if (!warned_.insert(message).second) return;
    warnings_ << fmt::format("{}:{}: {}\n", name_, number_, message);
  }

  void take(const std::string& text, bool is_item) {
    auto known = known_.find(text);
    if (known == known_.end()) {
      std::optional<Meaning> meaning = meaning_of(text, is_item);
      if (!meaning) return;
      // Logs repeat their lines, and looking one up costs far less than reading it.
      constexpr std::size_t most_known_bytes = std::size_t{4} << 20U;
      if ((known_bytes_ += text.size() + sizeof(Meaning)) > most_known_bytes) forget();
      known = known_.emplace(text, std::move(*meaning)).first;
    }
    const auto& [call, why_skipped] = known->second;
    if (why_skipped.empty()) return list_.add(call.workload, call.count);
    list_.skip(why_skipped, call.count);
  }

  void forget() {
    known_.clear();
    known_bytes_ = 0;
  }

  std::optional<Meaning> meaning_of(const std::string& text, bool is_item) {
    Meaning meaning;
    WorkloadList::Entry& call = meaning.call;
    try {
      if ((is_item && read_rocblas_item(text, call)) || read_cublaslt_call(text, call) ||
          read_recorded_call(text, call) || read_rocblas_command(text, call) ||
          read_tunable_op(text, call)) {
        is_log_ = true;
      } else if (is_log_) {
        if (CsvTable::is_header(text)) warn_once("a list below a log's calls is not read");
        return std::nullopt;
      } else if (!read_row(text, call)) {
        return std::nullopt;
      }
      call.workload = overrides_.applied_to(call.workload);
      if (!list_.contains(call.workload)) check(call.workload);
    } catch (const Unsupported& reason) {
      is_log_ = is_log_ || !table_.has_header();
      meaning.why_skipped = printable(reason.what());
    }
    return meaning;
  }

  bool read_row(const std::string& line, WorkloadList::Entry& call) {
    const std::optional<std::vector<std::string>> ignored = table_.read_header(line);
    if (!ignored) return table_.read_row(line, call);
    forget();
    for (const std::string& column : *ignored) {
      warnings_ << fmt::format("{}:{}: ignoring the column '{}'\n", name_, number_, column);
    }
    return false;
  }

  /// So that what is no valid call is refused with its line.
  static void check(const Workload& workload) {
    layouts_of(workload);
    if (std::holds_alternative<Product>(workload.shape) ||
        std::holds_alternative<Recorded>(workload.shape)) {
      Context host{Device::cpu(), {.tuning = {.enabled = false, .store = ""}}};
      try {
        reduce_without_data(host, workload);
      } catch (const OutOfMemory&) {
        return;  // That is for the problem's own row to say.
      }
    }
  }

  LineReader lines_;
  const std::string& name_;
  const Overrides& overrides_;
  std::ostream& warnings_;
  /// Of the line that the call being read starts on.
  std::int64_t number_ = 0;
  CsvTable table_;
  /// From a log's first call on, other lines are the program's own output.
  bool is_log_ = false;
  /// The lines so far of an item of a YAML list.
  std::string item_;
  std::size_t item_indent_ = 0;
  std::unordered_map<std::string, Meaning> known_;
  std::size_t known_bytes_ = 0;
  std::set<std::string_view> warned_;
  WorkloadList list_;
};

}  // namespace

WorkloadList read_list(std::istream& input, const std::string& name, const Overrides& overrides,
                       std::ostream& warnings) {
  return ListReader{input, name, overrides, warnings}.read();
}

WorkloadList read_list_file(const std::string& path, const Overrides& overrides) {
  if (path == "-") {
    std::ios::sync_with_stdio(false);  // Or each byte would be fetched alone.
    return read_list(std::cin, "<stdin>", overrides, std::cerr);
  }
  std::ifstream file{path, std::ios::binary};
  if (!file) refuse(path, "{}", std::generic_category().message(errno));
  if (std::filesystem::is_directory(path)) refuse(path, "is a folder");
  return read_list(file, path, overrides, std::cerr);
}

}  // namespace gemmet::tools

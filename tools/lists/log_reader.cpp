#include "lists/log_reader.hpp"

#include <algorithm>

#include "core/errors.hpp"
#include "lists/words.hpp"

namespace gemmet::tools {
namespace {

using End = Line::End;

/// Stands for a comment, whose text need not be held.
const std::string emptied_comment = "# ";

/// "#8 1.25 " is the prefix of Docker's builds, and "####" a progress bar.
bool is_comment(std::string_view line) {
  line = unindented(line);
  return line.starts_with('#') && !line.starts_with("####") &&
         (line.size() == 1 || !is_digit(line[1]));
}

bool ends_in_open_command(std::string_view text) {
  return text.substr(0, text.find_last_not_of(" \t") + 1).ends_with('\\') &&
         text.find("-bench") != nowhere;
}

bool opens_item(std::string_view line) {
  const std::size_t brace = line.rfind('{');
  return brace != nowhere ? line.find('}', brace) == nowhere : unindented(line).starts_with("- ");
}

bool is_field(std::string_view line) {
  return !unindented(line).starts_with("- ") && line.find_first_of(":}") != nowhere;
}

/// A terminal's escape sequences, with which launchers colour each rank's lines.
void remove_colours(std::string& text) {
  for (std::size_t at = 0; (at = text.find("\x1b[", at)) != nowhere;) {
    const std::size_t last = text.find_first_not_of("0123456789;?", at + 2);
    if (last == nowhere) return;
    text.erase(at, last + 1 - at);
  }
}

}  // namespace

bool LogReader::extends(const Line& line) {
  if (!held_) return false;
  std::string& text = held_->text;
  const std::size_t indent = indent_of(line.text);
  const bool is_in_item =
      item_indent_ && (indent > *item_indent_ ? is_field(line.text) || is_comment(line.text)
                                              : unindented(line.text).starts_with('}'));
  if (held_->end == End::more) {
    text += line.text;
  } else if (text.size() < most_line_bytes && (is_in_item || ends_in_open_command(text))) {
    text += '\n' + (is_comment(line.text) ? "" : line.text);
  } else {
    flush();
    return false;
  }
  held_->end = line.end;
  if (line.end == End::more) take_piece();
  return true;
}

void LogReader::take(Line line) {
  if (is_comment(line.text)) line.text = emptied_comment;
  item_indent_ = opens_item(line.text) ? std::optional{indent_of(line.text)} : std::nullopt;
  held_ = std::move(line);
  if (held_->end == End::more) return take_piece();
  if (!item_indent_ && !ends_in_open_command(held_->text)) flush();
}

/// Reads the calls that are surely complete, and keeps only what the next piece may complete.
void LogReader::take_piece() {
  std::string& text = held_->text;
  if (is_comment(text)) {
    text = emptied_comment;
    return;
  }
  remove_colours(text);
  std::vector<FoundCall> calls = find_calls(text);
  const std::int64_t count =
      count_in(std::string_view{text}.substr(0, calls.empty() ? nowhere : calls.front().start));
  constexpr std::size_t most_bytes_up_to_a_marker = 4096;
  std::size_t kept = text.size() - std::min(text.size(), most_bytes_up_to_a_marker);
  if (!calls.empty() && calls.back().text.size() < most_line_bytes / 2) {
    kept = calls.back().start;
    calls.pop_back();
  }
  take_calls(*held_, calls);
  held_->number += std::ranges::count(std::string_view{text}.substr(0, kept), '\n');
  text = fmt::format("{:7} ... {}", count, text.substr(kept));
}

void LogReader::flush() {
  if (!held_) return;
  Line line = std::move(*held_);
  held_.reset();
  if (is_comment(line.text)) return;
  remove_colours(line.text);
  const bool has_call = take_calls(line, find_calls(line.text));
  if (!has_call && !has_warned_of_nul_ && line.text.find('\0') != nowhere) {
    has_warned_of_nul_ = true;
    warnings_ += findings_.located(line.number,
                                   "lines with NUL bytes, as from UTF-16 that was "
                                   "joined to UTF-8, may hide calls") +
                 '\n';
  }
  if (!has_call && has_calls_ && line.end == End::file && !unindented(line.text).empty()) {
    warnings_ +=
        findings_.located(line.number, "the log stops in this line, which may have been a call") +
        '\n';
  }
}

bool LogReader::take_calls(const Line& line, const std::vector<FoundCall>& calls) {
  const std::string_view text = line.text;
  bool has_call = false;
  std::int64_t number = line.number;
  std::int64_t count = 1;
  std::size_t last_start = 0;
  for (const FoundCall& found : calls) {
    const std::string_view before = text.substr(last_start, found.start - last_start);
    const std::size_t line_break = before.rfind('\n');
    if (&found == &calls.front() || line_break != nowhere) {
      number += std::ranges::count(before, '\n');
      count = count_in(before.substr(line_break + 1));
    }
    last_start = found.start;
    has_call |= take_call(found, count, number, &found == &calls.back() ? line.end : End::more);
  }
  return has_call;
}

bool LogReader::take_call(const FoundCall& found, std::int64_t count, std::int64_t number,
                          End end) {
  using enum Parsed::Kind;
  const Ending ending = end == End::line_break ? Ending::whole : found.format->ending(found.text);
  const bool is_in_doubt = end == End::file && ending == Ending::unknown;
  if (ending == Ending::cut || (is_in_doubt && outlines_.stops_early(found.text))) {
    skip_unreadable(number, count, "it is cut short");
    return true;
  }
  const Parsed& parsed = parse(found);
  if (parsed.kind == no_call) return false;
  if (parsed.kind == unreadable) {
    skip_unreadable(number, count, (is_in_doubt ? "it is cut short: " : "") + parsed.reason);
    return true;
  }
  has_calls_ = true;
  if (__builtin_mul_overflow(count, parsed.count, &count)) {
    detail::refuse("count", "the total is too large");
  }
  if (parsed.kind == skipped) {
    findings_.list.skip(parsed.reason, count);
  } else {
    findings_.list.add_calls(parsed.position, count);
  }
  if (is_in_doubt) {
    warnings_ +=
        findings_.located(number, "the log stops in this line, whose call is taken to be whole") +
        '\n';
  }
  return true;
}

const LogReader::Parsed& LogReader::parse(const FoundCall& found) {
  using enum Parsed::Kind;
  std::string text{found.text};
  if (const auto known = cache_.find(text); known != cache_.end()) return known->second;
  Parsed parsed;
  WorkloadList::Entry entry;
  try {
    if (found.format->read(text, entry)) {
      parsed.position = findings_.insert(entry.workload);
      parsed.kind = call;
    }
  } catch (const Unsupported& reason) {
    parsed.kind = skipped;
    parsed.reason = printable(reason.what());
  } catch (const InvalidArgument& cause) {
    parsed.kind = unreadable;
    parsed.reason = cause.what();
  }
  parsed.count = entry.count;
  // A trace shows its own end, and its pointers would make every outline differ.
  if (parsed.kind == call && found.format != &cublaslt_trace) outlines_.add(text);
  constexpr std::size_t most_cache_bytes = std::size_t{4} << 20U;
  if ((cache_bytes_ += text.size() + sizeof(Parsed)) > most_cache_bytes) {
    cache_.clear();
    cache_bytes_ = 0;
  }
  return cache_.emplace(std::move(text), std::move(parsed)).first->second;
}

void LogReader::skip_unreadable(std::int64_t number, std::int64_t count, std::string_view cause) {
  findings_.list.skip("a call that is cut short or cannot be read", count);
  if (!first_fault_) first_fault_ = findings_.located(number, cause);
  constexpr std::int64_t most_warnings = 20;
  if (++fault_count_ <= most_warnings) {
    warnings_ += findings_.located(number, fmt::format("a call is skipped: {}", cause)) + '\n';
  } else if (fault_count_ == most_warnings + 1) {
    warnings_ += findings_.located(number, "from here on, such calls are only counted") + '\n';
  }
}

void LogReader::give_warnings() const { findings_.warnings << warnings_; }

}  // namespace gemmet::tools

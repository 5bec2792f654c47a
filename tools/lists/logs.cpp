#include "lists/logs.hpp"

#include <algorithm>

#include "lists/words.hpp"

namespace gemmet::tools {
namespace {

/// Tells a count from a timestamp, a line number and a program's own output.
bool is_count(std::size_t indent, std::string_view number, std::string_view rest) {
  // Ten digits are seconds since 1970.
  if (number.empty() || number.size() >= 10 || number.starts_with('0')) return false;
  const bool is_from_cat_n = rest.starts_with('\t') && indent + number.size() == 6;
  if (indent_of(rest) == 0 || is_from_cat_n) return false;
  rest = unindented(rest);
  const bool is_date = number.size() == 8 && rest.find(':') == 2;
  // uniq pads to seven columns.
  if (indent > 0 || number.size() >= 7) return !is_date;
  // Without that padding, only a path or a tag may stand between it and the call.
  return rest.find(' ') == nowhere || rest.starts_with('[');
}

}  // namespace

std::vector<FoundCall> find_calls(std::string_view text) {
  std::vector<FoundCall> calls;
  for (const LogFormat* const format :
       {&cublaslt_trace, &tunable_op_file, &rocblas_command, &rocblas_profile, &hipblaslt_command,
        &hipblaslt_profile, &gemmet_record}) {
    for (std::size_t at = 0; (at = text.find(format->marker, at)) != nowhere; ++at) {
      const std::size_t start = format->start(text, at);
      if (start != nowhere) calls.push_back({format, start, text.substr(start)});
    }
  }
  std::ranges::sort(calls, {}, &FoundCall::start);
  for (std::size_t next = 1; next < calls.size(); ++next) {
    calls[next - 1].text.remove_suffix(calls[next].text.size());
  }
  return calls;
}

std::int64_t count_in(std::string_view prefix) {
  // Each pass through `uniq -c` adds a count, and they multiply.
  constexpr std::int64_t most_factor = 1'000'000'000;
  std::int64_t count = 1;
  do {
    const std::size_t indent = indent_of(prefix);
    prefix.remove_prefix(indent);
    const std::string_view number = prefix.substr(0, prefix.find_first_not_of(decimal_digits));
    prefix.remove_prefix(number.size());
    if (!is_count(indent, number, prefix)) break;
    count *= whole_number(number, "count", 1);
    prefix.remove_prefix(1);
  } while (prefix.starts_with(' ') && count < most_factor);
  return count;
}

}  // namespace gemmet::tools

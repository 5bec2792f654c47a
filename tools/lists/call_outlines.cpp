#include "lists/call_outlines.hpp"

#include "lists/words.hpp"

namespace gemmet::tools {
namespace {

std::string outline_of(std::string_view call) {
  std::string outline = plain_text(call);
  const std::string last_number = outline.substr(outline.find_last_not_of(decimal_digits) + 1);
  std::erase_if(outline, [](char letter) {
    return !is_lower(letter) || letter == 'n' || letter == 't' || letter == 'c';
  });
  return outline + '\n' + last_number;
}

}  // namespace

void CallOutlines::add(std::string_view call) {
  constexpr std::size_t most_outlines = 4096;
  constexpr std::size_t most_bytes = 2048;
  if (outlines_.size() < most_outlines) outlines_.insert(outline_of(call.substr(0, most_bytes)));
}

bool CallOutlines::stops_early(std::string_view call) const {
  const auto begins_one = [this](const std::string& start) {
    const auto next = outlines_.lower_bound(start);
    return next != outlines_.end() && next->starts_with(start);
  };
  const std::string outline = outline_of(call);
  if (outlines_.contains(outline)) return false;
  const std::string form = outline.substr(0, outline.find('\n'));
  const bool stops_in_last_number = begins_one(outline);
  return stops_in_last_number || (begins_one(form) && !begins_one(form + '\n'));
}

}  // namespace gemmet::tools

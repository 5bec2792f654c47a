#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/text.hpp"

namespace gemmet::detail {

/// A row of a back end's table, and which of the row's plans. No variant is the row's own first.
struct Pick {
  std::string row;
  std::string variant{};
};

/// The picks for a product or a convolution, then for the one that its rewrite leaves, and so on.
/// Rules decide where they end. Stores hold their text, so rows and variants keep their names.
using Choice = std::vector<Pick>;

/// Such as "pad>cublaslt:66.23", or "rule" for no picks.
inline std::string to_text(const Choice& choice) {
  std::string text;
  for (const Pick& pick : choice) {
    text += (text.empty() ? "" : ">") + pick.row + (pick.variant.empty() ? "" : ":") + pick.variant;
  }
  return text.empty() ? "rule" : text;
}

inline Choice parse_choice(std::string_view text) {
  Choice choice;
  if (text == "rule") return choice;
  while (!text.empty()) {
    std::string_view pick = take_until(text, '>');
    choice.push_back({std::string{take_until(pick, ':')}, std::string{pick}});
  }
  return choice;
}

}  // namespace gemmet::detail

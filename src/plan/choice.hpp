#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gemmet::detail {

/// How to plan a tunable problem, and the tunable parts that a rewrite makes of it. Tuning stores
/// hold its text, so candidates and variants keep their names for good.
struct Choice {
  /// Empty leaves the problem, and all its parts, to the rules.
  std::string candidate{};
  /// Empty is the candidate's default plan.
  std::string variant{};
  /// In the order in which the candidate plans them. A single one applies to all the parts. Parts
  /// beyond the last of several are left to the rules.
  std::vector<Choice> parts{};

  bool is_rule() const { return candidate.empty(); }
  friend bool operator==(const Choice&, const Choice&) = default;
};

/// Such as "rule", "pad>cublaslt:66.23" or "split_huge>(hopper:b64s4,rule)". A release that knows
/// only single parts finds no candidate whose name starts with a bracket, and ignores the choice.
std::string to_text(const Choice& choice);
/// Empty if the text is malformed.
std::optional<Choice> parse_choice(std::string_view text);

}  // namespace gemmet::detail

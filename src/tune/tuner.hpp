#pragma once

#include <gemmet/tuning.hpp>

#include "plan/choice.hpp"
#include "tune/harness.hpp"

namespace gemmet::detail {

struct Tuned {
  PlanPtr plan;
  Choice choice;
  double seconds = 0;
  /// Empty if the rule's choice was dropped.
  std::optional<double> rule_seconds;
  std::vector<Explanation::Candidate> candidates;
};

/// Checks and times a tunable problem's plans, likeliest first, within a budget.
/// Throws Unsupported if none is right, and OutOfMemory if there is no room to try them.
Tuned tune(const Problem& problem, const Oracle& oracle, const Testbed& testbed,
           double budget_seconds);

}  // namespace gemmet::detail

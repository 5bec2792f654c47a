#pragma once

#include "plan/backend.hpp"

namespace gemmet::detail {

/// Chooses plans from a back end's table by its rules. Nothing is run or timed.
/// The device is current, and problems are normalised.
class Planner {
 public:
  explicit Planner(const Backend& backend) : backend_(backend) {}

  const Backend& backend() const { return backend_; }

  /// The first plan that a row offers, or else every row's reason.
  Offer plan(const Problem& problem) const;
  /// What one row offers, whatever its rule says.
  Offer ask(const Candidate& candidate, const Problem& problem) const;
  /// Whether a rewrite that is handed this planner may still ask it for parts.
  bool can_plan_parts() const { return depth_ < max_depth; }

 private:
  static constexpr int max_depth = 8;
  const Backend& backend_;
  int depth_ = 0;
};

/// Plans a problem and adds it to the back end's cache. Throws Unsupported if no row has a plan.
PlanPtr plan_and_cache(const Backend& backend, const Problem& problem);

}  // namespace gemmet::detail

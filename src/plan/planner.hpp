#pragma once

#include <span>
#include <vector>

#include "plan/backend.hpp"
#include "plan/choice.hpp"

namespace gemmet::detail {

/// How a tunable problem was planned, whether by a Choice or by the rules.
struct Decision {
  std::shared_ptr<const Problem> problem;
  std::string candidate{};
  std::string variant{};
  /// One for each tunable part, in the order in which they were planned.
  std::vector<Decision> parts{};
};

/// Chooses plans from a back end's candidates, by their rules or by a Choice. Nothing is run or
/// timed. The device is current, problems are normalised, and only one thread uses it.
class Planner {
 public:
  explicit Planner(const Backend& backend) : backend_(backend) {}
  /// Follows `choice`, which must outlive it. Each tunable problem that gets a plan adds one entry
  /// to `decisions`, unless that is null.
  Planner(const Backend& backend, const Choice& choice, std::vector<Decision>* decisions = nullptr)
      : backend_(backend), choices_(&choice, 1), decisions_(decisions) {}

  const Backend& backend() const { return backend_; }

  /// The first plan that a candidate offers. `refusal` has the reasons of those before it.
  Offer plan(const Problem& problem) const;
  /// What one candidate offers, whatever its rule says. Its parts are left to the rules.
  Offer ask(const Candidate& candidate, const Problem& problem,
            std::string_view variant = {}) const;
  /// The names of a candidate's other plans. One that is named may still be refused.
  std::vector<std::string> variants(const Candidate& candidate, const Problem& problem) const;

  /// For the candidate that is handed this planner: which of its plans is wanted.
  std::string_view variant() const { return variant_; }
  /// Whether a rewrite that is handed this planner may still ask it for parts.
  bool can_plan_parts() const { return depth_ < max_depth; }

 private:
  // In these three, `decision` may be null.
  Offer plan_by_rules(const Problem& problem, Decision* decision) const;
  Offer plan_by_choice(const Choice& choice, const Problem& problem, Decision* decision) const;
  Offer make(const Candidate& candidate, const Problem& problem, std::string_view variant,
             std::span<const Choice> parts, Decision* decision) const;

  static constexpr std::size_t max_depth = 8;
  const Backend& backend_;
  /// For the tunable problems that this planner is asked for, as in Choice::parts.
  std::span<const Choice> choices_;
  std::vector<Decision>* decisions_ = nullptr;
  /// How many of those have a plan so far.
  mutable std::size_t planned_ = 0;
  std::size_t depth_ = 0;
  std::string_view variant_;
};

[[noreturn]] void throw_no_plan(const Backend& backend, const Problem& problem, const Offer& offer);

}  // namespace gemmet::detail

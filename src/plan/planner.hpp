#pragma once

#include <vector>

#include "plan/backend.hpp"
#include "plan/choice.hpp"

namespace gemmet::detail {

/// How a product or a convolution was planned: it, then the one that its rewrite left, and so on.
struct TrailStep {
  Problem problem;
  Pick pick;
};
using Trail = std::vector<TrailStep>;

/// Chooses plans from a back end's table, by its rules or as it is told. Nothing is run or timed.
/// The device is current, and problems are normalised.
class Planner {
 public:
  explicit Planner(const Backend& backend) : backend_(backend) {}
  /// Follows `choice` as far as it goes, and writes what it did in `trail` if that is not null.
  Planner(const Backend& backend, const Choice& choice, Trail* trail = nullptr)
      : backend_(backend), choice_(choice), trail_(trail) {}

  const Backend& backend() const { return backend_; }

  /// The first plan that a row offers. The refusal has the reasons of the rows before it.
  Offer plan(const Problem& problem) const;
  /// What one row offers, whatever its rule says.
  Offer ask(const Candidate& candidate, const Problem& problem) const;
  /// The names of a row's other plans. One that is named may still be refused.
  std::vector<std::string> variants(const Candidate& candidate, const Problem& problem) const;

  /// For the row that is handed this planner: which of its plans is wanted.
  std::string_view variant() const { return variant_; }
  /// Whether a rewrite that is handed this planner may still ask it for parts.
  bool can_plan_parts() const { return depth_ < max_depth; }

 private:
  Offer ask(const Candidate& candidate, const Problem& problem, std::string_view variant) const;
  Offer follow(const Pick& pick, const Problem& problem) const;

  static constexpr std::size_t max_depth = 8;
  const Backend& backend_;
  std::span<const Pick> choice_;
  Trail* trail_ = nullptr;
  std::size_t depth_ = 0;
  std::string_view variant_;
};

[[noreturn]] void throw_no_plan(const Backend& backend, const Problem& problem, const Offer& offer);

}  // namespace gemmet::detail

#include "plan/planner.hpp"

#include <stdexcept>

#include "core/errors.hpp"
#include "plan/problem_text.hpp"

namespace gemmet::detail {

Offer Planner::ask(const Candidate& candidate, const Problem& problem,
                   std::string_view variant) const {
  return make(candidate, problem, variant, {}, nullptr);
}

Offer Planner::make(const Candidate& candidate, const Problem& problem, std::string_view variant,
                    std::span<const Choice> parts, Decision* decision) const {
  if (std::string lack = backend_.lacks(problem); !lack.empty()) return refusal(std::move(lack));
  Planner for_parts{backend_};
  for_parts.choices_ = parts;
  for_parts.depth_ = depth_ + 1;
  for_parts.variant_ = variant;
  if (decision != nullptr) {
    *decision = {decision->problem, std::string{candidate.name}, std::string{variant}};
    for_parts.decisions_ = &decision->parts;
  }
  try {
    Offer offer = candidate.make(problem, for_parts);
    if (offer && &offer.plan->family() != &problem.family()) {
      throw std::logic_error(fmt::format("{} planned for another family", candidate.name));
    }
    if (offer && offer.plan->workspace_bytes() > problem.workspace_limit) {
      return over_limit(offer.plan->workspace_bytes());
    }
    return offer;
  } catch (const Unavailable& missing) {
    return refusal(missing.what());
  } catch (const Unsupported& declined) {
    return refusal(declined.what());
  }
}

std::vector<std::string> Planner::variants(const Candidate& candidate, const Problem& problem) const
    try {
  if (candidate.variants == nullptr) return {};
  return candidate.variants(problem, *this);
} catch (const Error&) {
  return {};  // Asking the candidate itself gives the reason.
}

Offer Planner::plan(const Problem& problem) const {
  if (!problem.is_tunable()) return plan_by_rules(problem, nullptr);
  Decision* const decision =
      decisions_ != nullptr ? &decisions_->emplace_back(Decision{problem.clone()}) : nullptr;
  const std::size_t index = choices_.size() == 1 ? 0 : planned_;
  const bool is_chosen = index < choices_.size() && !choices_[index].is_rule();
  Offer offer = is_chosen ? plan_by_choice(choices_[index], problem, decision)
                          : plan_by_rules(problem, decision);
  if (offer) {
    ++planned_;
  } else if (decisions_ != nullptr) {
    decisions_->pop_back();
  }
  return offer;
}

Offer Planner::plan_by_choice(const Choice& choice, const Problem& problem,
                              Decision* decision) const {
  for (const Candidate& candidate : backend_.candidates(problem)) {
    if (candidate.name != choice.candidate) continue;
    if (candidate.variants == nullptr && !choice.variant.empty()) break;
    return make(candidate, problem, choice.variant, choice.parts, decision);
  }
  return refusal(fmt::format("there is no {}", to_text(Choice{choice.candidate, choice.variant})));
}

Offer Planner::plan_by_rules(const Problem& problem, Decision* decision) const {
  std::string reasons = backend_.lacks(problem);
  if (!reasons.empty()) return refusal(std::move(reasons));
  if (backend_.candidates(problem).empty()) {
    return refusal(problem.batch_invariant
                       ? "this back end keeps no fixed order for this operation and dtype"
                       : fmt::format("this back end has no {}", problem.name()));
  }
  for (const bool by_rule : {true, false}) {
    for (const Candidate& candidate : backend_.candidates(problem)) {
      if (candidate.rule(problem, backend_.traits()) != by_rule) continue;
      Offer offer = make(candidate, problem, {}, {}, decision);
      if (offer) return {std::move(offer.plan), std::move(reasons)};
      reasons +=
          fmt::format("{}{}: {}", reasons.empty() ? "" : "; ", candidate.name, offer.refusal);
    }
  }
  return refusal(std::move(reasons));
}

void throw_no_plan(const Backend& backend, const Problem& problem, const Offer& offer) {
  throw Unsupported(fmt::format("{} has no {}plan for {} ({})", to_string(backend.device()),
                                problem.batch_invariant ? "batch-invariant " : "", to_text(problem),
                                offer.refusal));
}

}  // namespace gemmet::detail

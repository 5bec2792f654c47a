#include "plan/planner.hpp"

#include "core/errors.hpp"

namespace gemmet::detail {

Offer Planner::ask(const Candidate& candidate, const Problem& problem) const {
  return ask(candidate, problem, {});
}

Offer Planner::ask(const Candidate& candidate, const Problem& problem,
                   std::string_view variant) const {
  if (std::string lack = backend_.lacks(problem); !lack.empty()) return refusal(std::move(lack));
  Planner for_parts = *this;
  ++for_parts.depth_;
  for_parts.variant_ = variant;
  if (trail_ != nullptr && problem.is_tunable()) {
    trail_->resize(depth_);
    trail_->push_back({problem, {std::string{candidate.name}, std::string{variant}}});
  }
  try {
    Offer offer = candidate.make(problem, for_parts);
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
  return {};  // Asking the row itself gives the reason.
}

Offer Planner::follow(const Pick& pick, const Problem& problem) const {
  for (const Candidate& candidate : backend_.candidates()) {
    if (candidate.kind != problem.kind || candidate.name != pick.row) continue;
    if (candidate.variants == nullptr && !pick.variant.empty()) break;
    return ask(candidate, problem, pick.variant);
  }
  return refusal(fmt::format("there is no {}", to_text({pick})));
}

Offer Planner::plan(const Problem& problem) const {
  if (problem.is_tunable() && depth_ < choice_.size()) return follow(choice_[depth_], problem);
  std::string reasons = backend_.lacks(problem);
  if (!reasons.empty()) return refusal(std::move(reasons));
  for (const bool by_rule : {true, false}) {
    for (const Candidate& candidate : backend_.candidates()) {
      if (candidate.kind != problem.kind) continue;
      if (candidate.rule(problem, backend_.traits()) != by_rule) continue;
      Offer offer = ask(candidate, problem);
      if (offer) return {std::move(offer.plan), std::move(reasons)};
      reasons +=
          fmt::format("{}{}: {}", reasons.empty() ? "" : "; ", candidate.name, offer.refusal);
    }
  }
  return refusal(std::move(reasons));
}

void throw_no_plan(const Backend& backend, const Problem& problem, const Offer& offer) {
  throw Unsupported(fmt::format("{} has no plan for {} ({})", to_string(backend.device()),
                                to_text(problem), offer.refusal));
}

}  // namespace gemmet::detail

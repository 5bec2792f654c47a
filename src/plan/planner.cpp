#include "plan/planner.hpp"

#include "core/errors.hpp"

namespace gemmet::detail {

Offer Planner::ask(const Candidate& candidate, const Problem& problem) const {
  Planner for_parts = *this;
  ++for_parts.depth_;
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

Offer Planner::plan(const Problem& problem) const {
  std::string reasons;
  for (const bool by_rule : {true, false}) {
    for (const Candidate& candidate : backend_.candidates()) {
      if (candidate.kind != problem.kind) continue;
      if (candidate.rule(problem, backend_.traits()) != by_rule) continue;
      Offer offer = ask(candidate, problem);
      if (offer) return offer;
      reasons +=
          fmt::format("{}{}: {}", reasons.empty() ? "" : "; ", candidate.name, offer.refusal);
    }
  }
  return refusal(std::move(reasons));
}

PlanPtr plan_and_cache(const Backend& backend, const Problem& problem) {
  Offer offer = Planner{backend}.plan(problem);
  if (!offer) {
    throw Unsupported(fmt::format("{} has no plan for {} ({})", to_string(backend.device()),
                                  to_text(problem), offer.refusal));
  }
  return backend.cache().insert(problem, std::move(offer.plan));
}

}  // namespace gemmet::detail

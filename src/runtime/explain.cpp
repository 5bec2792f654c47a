#include <fmt/core.h>

#include <gemmet/tuning.hpp>

#include "core/errors.hpp"
#include "runtime/context_state.hpp"

namespace gemmet {

std::string_view to_string(PlanSource source) noexcept {
  switch (source) {
    case PlanSource::rule: return "rule";
    case PlanSource::measured: return "measured";
    case PlanSource::store: return "store";
  }
  return "unknown";
}

std::string to_string(const Explanation& explanation) {
  const auto time = [](double seconds) { return fmt::format("{:.2f} us", seconds * 1e6); };
  std::string text = fmt::format("{} -> {} ({}", explanation.problem, explanation.plan,
                                 to_string(explanation.source));
  if (explanation.seconds) text += ", " + time(*explanation.seconds);
  if (explanation.rule_seconds) text += "; the rule's choice " + time(*explanation.rule_seconds);
  text += ')';
  if (!explanation.note.empty()) text += "\n  " + explanation.note;
  for (const Explanation::Candidate& candidate : explanation.candidates) {
    const std::string outcome = candidate.seconds ? time(*candidate.seconds) : "not timed";
    text += fmt::format("\n  {}: {}{}", candidate.name, candidate.is_faulty ? "dropped: " : "",
                        candidate.refusal.empty() ? outcome : candidate.refusal);
  }
  return text;
}

std::vector<Explanation> explain(Context& ctx, const std::function<void()>& calls) {
  using namespace detail;
  if (!calls) detail::refuse("calls", "is empty");
  ContextState& state = ContextState::of(ctx);
  Submission{state}.forbid_capture("explain a plan");
  using Seen = std::pair<std::unique_ptr<Problem>, PlanPtr>;
  std::vector<Seen> seen;
  {
    const CallWatch watch{
        state, [&](const Problem& problem, const PlanPtr& plan, const AnyArguments& /*arguments*/) {
          if (std::ranges::find(seen, plan, &Seen::second) == seen.end()) {
            seen.emplace_back(problem.clone(), plan);
          }
        }};
    calls();
  }
  std::vector<Explanation> explanations;
  explanations.reserve(seen.size());
  for (const auto& [problem, plan] : seen) {
    explanations.push_back(explain(state.backend(), *problem, *plan));
  }
  return explanations;
}

}  // namespace gemmet

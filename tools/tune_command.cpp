#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "bench/operand_pool.hpp"
#include "commands.hpp"
#include "ops/call.hpp"
#include "report.hpp"

namespace gemmet::tools {
namespace {

/// Empty for a problem that has no plans to choose among.
std::optional<Explanation> tune(Context& ctx, const Workload& workload) {
  const auto* const tunable = dynamic_cast<const TunableWorkload*>(&workload);
  if (tunable == nullptr) return std::nullopt;
  const detail::Call call = reduce_without_data(ctx, *tunable);
  if (!call.problem || !call.problem->is_tunable()) return std::nullopt;
  ctx.set_workspace_limit(workload.workspace_limit());
  detail::ContextState& state = detail::ContextState::of(ctx);
  const detail::PlanPtr plan = detail::Submission{state}.plan(*call.problem);
  Explanation explanation = explain(state.backend(), *call.problem, *plan);
  if (!explanation.seconds) throw OutOfMemory(explanation.note);
  return explanation;
}

Json json_row(const Explanation& tuned, bool explains) {
  Json row{{"plan", tuned.plan},
           {"source", to_string(tuned.source)},
           {"us", or_null(tuned.seconds, 1e6)},
           {"rule_us", or_null(tuned.rule_seconds, 1e6)},
           {"stored", tuned.is_stored}};
  if (explains) row["candidates"] = candidates_json(tuned);
  return row;
}

std::string text_row(const Explanation& tuned, bool explains) {
  Explanation shown = tuned;
  shown.problem = shown.note = "";
  if (!explains) shown.candidates.clear();
  return to_string(shown);
}

}  // namespace

int tune_command(const WorkloadList& list, const RunSettings& settings) {
  Context ctx{settings.device, {.tuning = settings.tuning}};
  Json rows = Json::array();
  int stored = 0;
  int lost = 0;
  for (const WorkloadList::Entry& entry : list.entries()) {
    const Workload& workload = *entry.workload;
    Json row{{"problem", to_json(entry)}, {"plan", nullptr}, {"stored", false}};
    std::string text = ": there is nothing to tune";
    try {
      const std::optional<Explanation> tuned = [&] {
        const Progress progress{rows.size() + 1, list.entries().size(), workload};
        return tune(ctx, workload);
      }();
      if (tuned) {
        warn_of_faults(workload, *tuned);
        row.update(json_row(*tuned, settings.explains));
        text = text_row(*tuned, settings.explains);
        ++(tuned->is_stored ? stored : lost);
      }
    } catch (const Error& error) {
      row["failure"] = error.what();
      text = fmt::format(" FAILED: {}", error.what());
      ++lost;
    }
    rows.push_back(row);
    if (!settings.as_json) fmt::print("{}{}\n", to_text(workload), text);
    static_cast<void>(std::fflush(stdout));
  }
  if (settings.as_json) {
    print_json(
        {{"device", to_string(settings.device)}, {"rows", rows}, {"skipped", skipped_json(list)}});
  } else {
    print_skipped(list);
    fmt::print("In the store: {}{}\n", stored,
               lost > 0 ? fmt::format(". Failed or not stored: {}", lost) : "");
  }
  return lost > 0 ? status_failure : status_fine;
}

}  // namespace gemmet::tools

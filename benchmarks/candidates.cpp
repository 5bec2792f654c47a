// Times and checks every candidate for each problem of a list: the evidence that rules are set by.
//
//     bench_candidates FILE DTYPE|listed [nchw|nhwc] [ROW...]
//
// A line a problem, on the best device: the baseline's microseconds, the rules' choice, and then
// each of the back end's candidates that has a plan. If ROW names some, only those run, each in all
// of its variants unless it is a vendor's.

#include <fmt/core.h>

#include <iostream>

#include "bench/measure.hpp"
#include "lists/list_reader.hpp"
#include "ops/call.hpp"
#include "plan/planner.hpp"

namespace {

using namespace gemmet;
using tools::Operands;
using Words = std::vector<std::string>;

struct Entrant {
  std::string label;
  detail::PlanPtr plan;
};

std::vector<Entrant> entrants_for(const detail::Backend& backend, const detail::Problem& problem,
                                  const Words& names) {
  const detail::Planner planner{backend};
  std::vector<Entrant> entrants{{"rule", planner.plan(problem).plan}};
  for (const detail::Candidate& candidate : backend.candidates(problem)) {
    if (candidate.least_seconds && candidate.least_seconds(problem) > 0.1) continue;
    const std::string name{candidate.name};
    if (!names.empty() && std::ranges::find(names, name) == names.end()) continue;
    entrants.push_back({name, planner.ask(candidate, problem).plan});
    for (const std::string& variant :
         names.empty() || name.starts_with("cu") ? Words{} : planner.variants(candidate, problem)) {
      entrants.push_back({name, planner.ask(candidate, problem, variant).plan});
    }
  }
  std::erase_if(entrants, [](const Entrant& entrant) { return !entrant.plan; });
  return entrants;
}

/// Returns whether every candidate was right.
bool compare(tools::Bench& bench, const tools::TunableWorkload& workload, const Words& names) {
  Context& ctx = bench.rig().context();
  detail::ContextState& state = detail::ContextState::of(ctx);
  const tools::Trial trial = bench.pool().trial_for(workload);
  const std::shared_ptr<detail::Problem> problem = workload.reduce(ctx, trial.sets.front()).problem;
  if (!problem) return true;
  problem->workspace_limit = ctx.workspace_limit();
  const std::vector<Entrant> entrants = entrants_for(state.backend(), *problem, names);

  std::vector<tools::Contender> contenders;
  std::vector<bool> is_right;
  const tools::Checker checker{ctx, workload, trial};
  for (const Entrant& entrant : entrants) {
    contenders.emplace_back([&](const Operands& operands) {
      detail::AnyArguments arguments = workload.reduce(ctx, operands).arguments;
      detail::Submission{state}.run(*problem, entrant.plan, arguments);
    });
    is_right.push_back(checker.check([&] { contenders.back()(trial.sets.front()); }).ok);
  }
  try {
    contenders.push_back(workload.baseline(bench.rig(), trial).run);
  } catch (const Error& absence) {
    fmt::print(stderr, "no baseline: {}\n", absence.what());
  }
  const std::vector<double> seconds = bench.rig().time(trial, contenders);
  fmt::print("{}", to_text(workload));
  if (seconds.size() > entrants.size()) {
    fmt::print(" | baseline vendor {:.2f}", seconds.back() * 1e6);
  }
  for (std::size_t i = 0; i < entrants.size(); ++i) {
    fmt::print(" | {} {} {:.2f}{}", entrants[i].label, entrants[i].plan->name(), seconds[i] * 1e6,
               is_right[i] ? "" : " WRONG");
  }
  std::cout << std::endl;  // A long run is read as it goes.
  return std::ranges::count(is_right, false) == 0;
}

}  // namespace

int main(int argc, char** argv) try {
  const Words words{argv + 1, argv + argc};
  if (words.size() < 2) {
    std::cerr << "usage: bench_candidates FILE DTYPE|listed [nchw|nhwc] [ROW...]\n";
    return 2;
  }
  tools::Overrides overrides;
  if (words[1] != "listed") overrides.dtype = tools::parse_dtype(words[1]);
  Words names{words.begin() + 2, words.end()};
  if (!names.empty() && (names[0] == "nchw" || names[0] == "nhwc")) {
    overrides.channels_last = names[0] == "nhwc";
    names.erase(names.begin());
  }
  const tools::WorkloadList list = tools::read_list_file(words[0], overrides);
  tools::Bench bench{devices().front()};
  bool all_right = true;
  for (const auto& entry : list.entries()) {
    const auto* const tunable = dynamic_cast<const tools::TunableWorkload*>(entry.workload.get());
    if (tunable != nullptr) all_right = compare(bench, *tunable, names) && all_right;
  }
  return all_right ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

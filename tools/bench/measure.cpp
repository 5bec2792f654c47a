#include "bench/measure.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "families/routine.hpp"
#include "runtime/context_state.hpp"

namespace gemmet::tools {

std::optional<double> Measurement::speedup() const {
  if (!seconds || !baseline_seconds || *seconds <= 0) return std::nullopt;
  return *baseline_seconds / *seconds;
}

Measurement Bench::measure(const Workload& workload) {
  Measurement measurement;
  try {
    measure(workload, measurement);
  } catch (const Error& error) {
    measurement.failure = error.what();
    measurement.verdict.ok = false;
  }
  return measurement;
}

double Bench::copy_rate() {
  // BLAS routines have no batch-invariant plans.
  const bool is_batch_invariant = ctx_.is_batch_invariant();
  ctx_.set_batch_invariant(false);
  // Far larger than any cache.
  const Routine copy{{RoutineName::copy, ctx_.device() == Device::cpu() ? 1 << 26 : 1 << 28}};
  const Trial trial = pool_.trial_for(copy);
  const std::size_t bytes = trial.on_host.out.layout().span_bytes();
  const std::array<Contender, 2> copying{
      [&](const Operands& operands) {
        detail::ContextState::of(ctx_).queue().transfer(operands.out.data(),
                                                        operands[Routine::first].data(), bytes);
      },
      [&](const Operands& operands) { copy.run(ctx_, operands); }};
  const double seconds = std::ranges::min(rig_.time(trial, copying));
  ctx_.set_batch_invariant(is_batch_invariant);
  return 2 * static_cast<double>(bytes) / seconds;
}

void Bench::measure(const Workload& workload, Measurement& measurement) {
  ctx_.set_workspace_limit(workload.workspace_limit());
  const Trial trial = pool_.trial_for(workload);
  const Operands& first = trial.sets.front();
  const Checker checker{ctx_, workload, trial};
  std::vector<Contender> contenders{
      [&](const Operands& operands) { workload.run(ctx_, operands); }};
  measurement.verdict = checker.check([&] {
    detail::ContextState& state = detail::ContextState::of(ctx_);
    const detail::CallWatch watch{
        state, [&](const detail::Problem& problem, const detail::PlanPtr& plan,
                   const detail::AnyArguments& /*arguments*/) {
          measurement.plan = plan->name();
          if (explains_ || plan->explanation() != nullptr) {
            measurement.explanation = explain(state.backend(), problem, *plan);
          }
        }};
    contenders.front()(first);
  });
  if (first.out.layout().element_count() == 0) {
    measurement.plan = "nothing";
    measurement.seconds = 0;
    measurement.baseline = "there is nothing to compute";
    return;
  }

  try {
    const Baseline baseline = workload.baseline(rig_, trial);
    // A vendor's default may round more than gemmet does, but it must compute the same thing.
    constexpr double most_baseline_error = 0.05;
    const double error = checker.check([&] { baseline.run(first); }).error;
    if (baseline.is_complete && baseline.is_checked && !(error < most_baseline_error)) {
      throw Unsupported(
          fmt::format("{} gave a wrong result, with error {:.1e}", baseline.name, error));
    }
    contenders.push_back(baseline.run);
    if (baseline.alternative) contenders.push_back(baseline.alternative);
    measurement.baseline =
        baseline.name + (baseline.is_complete ? "" : ", without all of the epilogue");
  } catch (const Error& absence) {
    measurement.baseline = absence.what();
  }
  const std::vector<double> seconds = rig_.time(trial, contenders);
  measurement.seconds = seconds.front();
  if (seconds.size() > 1) {
    measurement.baseline_seconds = *std::min_element(seconds.begin() + 1, seconds.end());
  }
}

}  // namespace gemmet::tools

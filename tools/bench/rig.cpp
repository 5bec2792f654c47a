#include "bench/rig.hpp"

#include <algorithm>
#include <cmath>
#include <gemmet/error.hpp>

#include "runtime/context_state.hpp"

namespace gemmet::tools {

void throw_layouts_unsupported() {
  throw Unsupported("the vendor's call does not take these layouts");
}

Rig::Rig(Context& ctx)
    : ctx_(ctx),
      scope_(std::make_unique<detail::DeviceScope>(detail::ContextState::of(ctx).backend())) {}

Rig::~Rig() = default;

void Rig::throw_no_baseline() const {
  if (is(DeviceKind::rocm)) throw Unsupported("rocBLAS has no such call");
  throw Unavailable("gemmet was built without cuDNN's headers");
}

std::vector<double> Rig::time(const Trial& trial, std::span<const Contender> contenders) const {
  const auto batch_of = [&](const Contender& contender, std::size_t calls) {
    return detail::ContextState::of(ctx_).queue().timed([&trial, &contender, calls] {
      for (std::size_t call = 0; call < calls; ++call) {
        contender(trial.sets[call % trial.sets.size()]);
      }
    });
  };
  double slowest = 0;
  for (const Contender& contender : contenders) {
    contender(trial.sets.front());
    const auto once = batch_of(contender, 1);
    once();
    slowest = std::max(slowest, once());
  }
  // A timed batch uses every set of operands, and is long enough to hide its launch overhead.
  constexpr double least_batch_seconds = 500e-6;
  const double seconds_a_contender = is(DeviceKind::cpu) ? 0.25 : 0.03;
  const auto sets = static_cast<double>(trial.sets.size());
  const double calls = sets * std::ceil(std::min(256.0, least_batch_seconds / slowest) / sets);
  const auto rounds =
      2 * static_cast<int>(std::clamp(seconds_a_contender / (2 * calls * slowest), 2.0, 10.0));

  std::vector<std::function<double()>> batches;
  for (const Contender& contender : contenders) {
    batches.push_back(batch_of(contender, static_cast<std::size_t>(calls)));
    if (calls > 1) batches.back()();
  }
  std::vector<std::vector<double>> times(batches.size());
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t turn = 0; turn < batches.size(); ++turn) {
      // The order reverses each round, so that a drifting clock frequency favours no one.
      const std::size_t who = round % 2 == 0 ? turn : batches.size() - 1 - turn;
      times[who].push_back(batches[who]() / calls);
    }
  }
  std::vector<double> medians(times.size());
  std::ranges::transform(times, medians.begin(), median_of);
  return medians;
}

double median_of(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

}  // namespace gemmet::tools

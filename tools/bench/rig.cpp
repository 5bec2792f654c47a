#include "bench/rig.hpp"

#include <algorithm>
#include <cmath>

namespace gemmet::tools {

std::unique_ptr<Rig> make_rig(Context& ctx) {
#ifdef GEMMET_HAS_CUDA
  if (ctx.device().kind() == DeviceKind::cuda) return make_cuda_rig(ctx);
#endif
  if (ctx.device().kind() == DeviceKind::rocm) return make_rocm_rig(ctx);
  return make_cpu_rig(ctx);
}

double median_of(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

std::vector<double> race(Context& ctx, Rig& rig, const Trial& trial,
                         std::span<const Contender> contenders) {
  const auto lap = [&](const Contender& contender, std::size_t calls) {
    return detail::ContextState::of(ctx).queue().timed([&trial, &contender, calls] {
      for (std::size_t call = 0; call < calls; ++call) {
        contender(trial.sets[call % trial.sets.size()]);
      }
    });
  };
  double slowest = 0;
  for (const Contender& contender : contenders) {
    contender(trial.sets.front());
    const auto once = lap(contender, 1);
    once();
    slowest = std::max(slowest, once());
  }
  // A lap passes through every set, and is long enough that starting it does not count.
  constexpr double least_lap_seconds = 500e-6;
  const auto sets = static_cast<double>(trial.sets.size());
  const double calls = sets * std::ceil(std::min(256.0, least_lap_seconds / slowest) / sets);
  const auto rounds =
      2 * static_cast<int>(std::clamp(rig.budget_seconds() / (2 * calls * slowest), 2.0, 10.0));

  std::vector<std::function<double()>> laps;
  for (const Contender& contender : contenders) {
    laps.push_back(lap(contender, static_cast<std::size_t>(calls)));
    if (calls > 1) laps.back()();
  }
  std::vector<std::vector<double>> times(laps.size());
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t turn = 0; turn < laps.size(); ++turn) {
      // Back and forth, so that a drifting clock favours no one.
      const std::size_t who = round % 2 == 0 ? turn : laps.size() - 1 - turn;
      times[who].push_back(laps[who]() / calls);
    }
  }
  std::vector<double> medians(times.size());
  std::ranges::transform(times, medians.begin(), median_of);
  return medians;
}

}  // namespace gemmet::tools

#include "backends/cuda/conv/rules.hpp"

#include <limits>

#include "backends/common/errata.hpp"
#include "backends/cuda/common/candidates.hpp"
#include "backends/cuda/conv/grouped/candidates.hpp"
#include "backends/cuda/conv/hopper/tiling.hpp"
#include "backends/cuda/conv/rival_cost.hpp"
#include "core/dtypes.hpp"

namespace gemmet::detail::cuda {
namespace {

constexpr double never = std::numeric_limits<double>::infinity();

/// The Hopper kernel's time, unless groups do not fill an MMA's k.
double wide_kernel_seconds(const ConvProblem& problem, const DeviceTraits& device) {
  if (problem.groups > 1 && problem.w.size(1) < 8) return never;
  const std::vector<HopperConvTiling> tilings = hopper_conv_tilings(problem, device);
  return tilings.empty() ? never : tilings.front().seconds;
}

/// The grouped kernel's time, weighted to compare with that.
double weighted_seconds(const ConvProblem& problem, const DeviceTraits& device) {
  const std::int64_t channels = problem.w.size(1);
  // A patch pays by its reuse between taps.
  if (channels == 1 || (problem.groups == 1 && problem.w.size(-1) * problem.w.size(-2) == 1)) {
    return never;
  }
  // The Hopper kernel's model is too hopeful of groups that leave its tiles mostly padding, and
  // this one's of few channels in all. It also leaves out the loads of a residual.
  const double of_groups = channels < 16 ? 0.7 : 0.9;
  const double of_one_group = channels < 16 ? 1.2 : 1.05;
  return grouped_conv_seconds(problem, device) * (problem.groups > 1 ? of_groups : of_one_group) *
         (problem.residual ? 1.15 : 1);
}

}  // namespace

bool has_thin_groups(const ConvProblem& problem) {
  return problem.groups > 1 && problem.w.size(1) < least_unpacked_channels;
}

bool grouped_beats_hopper(const ConvProblem& problem, const DeviceTraits& device) {
  return weighted_seconds(problem, device) < wide_kernel_seconds(problem, device);
}

bool grouped_conv_pays(const ConvProblem& problem, const DeviceTraits& device) {
  const double own = weighted_seconds(problem, device);
  if (own == never) return false;
  if (!uses_tensor_cores(problem.x.dtype, problem.precision)) {
    return problem.w.size(1) <= most_strict_group_channels;
  }
  const double wide = wide_kernel_seconds(problem, device);
  // Without the Hopper kernel, wide groups and dense layers are left to cuDNN.
  if (wide == never) return problem.groups > 1 && problem.w.size(1) <= least_unpacked_channels;
  return own < wide && (problem.groups > 1 || own < rival_conv_seconds(problem, device));
}

bool direct_conv_pays(const ConvProblem& problem, const DeviceTraits& device) {
  if (!is_16_bit_float(problem.x.dtype) || !has_thin_groups(problem)) return false;
  if (problem.w.size(1) > 1) return wide_kernel_seconds(problem, device) == never;
  return problem.bias || problem.residual || problem.epilogue.has_scalars() ||
         problem.out.dtype != problem.x.dtype;
}

}  // namespace gemmet::detail::cuda

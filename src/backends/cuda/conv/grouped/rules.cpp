#include "backends/cuda/conv/rules.hpp"

#include <limits>

#include "backends/common/errata.hpp"
#include "backends/cuda/conv/grouped/candidates.hpp"
#include "backends/cuda/conv/hopper/tiling.hpp"
#include "backends/cuda/conv/rival_cost.hpp"
#include "core/dtypes.hpp"

namespace gemmet::detail::cuda {
namespace {

constexpr double never = std::numeric_limits<double>::infinity();

/// The Hopper kernel's time, for groups that fill an MMA's k.
double wide_kernel_seconds(const ConvProblem& problem, const DeviceTraits& device) {
  if (problem.w.size(1) < 8) return never;
  const std::vector<HopperConvTiling> tilings = hopper_conv_tilings(problem, device);
  return tilings.empty() ? never : tilings.front().seconds;
}

}  // namespace

bool has_thin_groups(const ConvProblem& problem) {
  return problem.groups > 1 && problem.w.size(1) < least_unpacked_channels;
}

bool grouped_conv_pays(const ConvProblem& problem, const DeviceTraits& device) {
  const std::int64_t channels = problem.w.size(1);
  if (channels == 1 || channels > least_unpacked_channels) return false;
  // cuDNN may run groups of 64 channels, but its first choice is good only for channels-last f32.
  if (has_thin_groups(problem) ||
      (problem.groups > 1 && (is_16_bit_float(problem.x.dtype) || problem.x.stride(1) != 1))) {
    // The Hopper kernel can split a long k over few pixels, and has no halo to hold. Its model is
    // the more hopeful of the two.
    return grouped_conv_seconds(problem, device) < 1.3 * wide_kernel_seconds(problem, device) ||
           !hopper_conv_pays(problem, device);
  }
  // A patch pays by its reuse between taps, and fewer channels are mostly padding.
  if (channels < 16 || problem.w.size(-1) * problem.w.size(-2) == 1) return false;
  return 1.12 * grouped_conv_seconds(problem, device) <
         std::min(wide_kernel_seconds(problem, device), rival_conv_seconds(problem, device));
}

bool direct_conv_pays(const ConvProblem& problem, const DeviceTraits& device) {
  if (!is_16_bit_float(problem.x.dtype) || !has_thin_groups(problem)) return false;
  if (problem.w.size(1) > 1) return wide_kernel_seconds(problem, device) == never;
  return problem.bias || problem.residual || problem.epilogue.has_scalars() ||
         problem.out.dtype != problem.x.dtype;
}

}  // namespace gemmet::detail::cuda

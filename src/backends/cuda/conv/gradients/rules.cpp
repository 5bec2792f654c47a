#include "backends/cuda/conv/gradients/rules.hpp"

#include "backends/cuda/common/candidates.hpp"
#include "backends/cuda/conv/rules.hpp"
#include "rewrites/conv_as_matmul.hpp"
#include "rewrites/conv_gradients/as_matmul.hpp"
#include "rewrites/conv_gradients/steps.hpp"

namespace gemmet::detail::cuda {
namespace {

bool suits_hopper_wgrad(const FilterGradientProblem& problem, const DeviceTraits& device) {
  return device.architecture == 90 && is_16_bit_float(problem.x.dtype) && problem.groups == 1 &&
         problem.x.rank() == 4;
}

}  // namespace

bool forward_kernels_pay(const ConvTransposeProblem& problem, const DeviceTraits& device) {
  // They fuse an epilogue, and cuDNN's gradients have neither that nor an f32 result.
  if (has_epilogue(problem) || problem.out.dtype != problem.x.dtype || problem.groups > 1)
    return true;
  const std::int64_t inputs = problem.x.size(1);
  const std::int64_t outputs = problem.out.size(1);
  // cuDNN's tiles are 64 channels wide, and it copies those that are not whole vectors.
  if (outputs < 32) return true;
  if (!uses_tensor_cores(problem.x.dtype, problem.precision)) return false;
  if (device.architecture != 90 || problem.x.rank() != 4) return false;
  return is_strided(forward_of(problem)) || !has_inner_channels(problem.x) || inputs % 32 != 0 ||
         outputs % 8 != 0;
}

bool shared_copies_pay(const ConvTransposeProblem& problem, const DeviceTraits& device) {
  // A wide patch fills its own sectors.
  if (windows_tile_out(problem) && problem.w.size(-1) >= 8) return false;
  return forward_kernels_pay(problem, device) && problem.groups == 1 && problem.out.size(1) > 4 &&
         uses_tensor_cores(problem.x.dtype, problem.precision) && !has_inner_channels(problem.x) &&
         is_strided(forward_of(problem));
}

bool channels_last_pays(const FilterGradientProblem& problem, const DeviceTraits& /*device*/) {
  return problem.groups == 1 && uses_tensor_cores(problem.x.dtype, problem.precision);
}

bool folding_pays(const FilterGradientProblem& problem, const DeviceTraits& device) {
  if (!suits_hopper_wgrad(problem, device) || problem.x.size(1) > 32 ||
      has_disjoint_windows(problem))
    return false;
  // From one vector of channels on, it must repay the copy that writes out the padding.
  constexpr std::int64_t least_pixels = 1 << 15;
  return problem.x.size(1) < 8 || problem.window.at(3).before == 0 ||
         problem.dout.size(0) * pixels_of(problem.dout) >= least_pixels;
}

bool plain_gemm_pays(const FilterGradientProblem& problem, const DeviceTraits& device) {
  const ConvProblem forward = forward_of(problem);
  if (is_pointwise(forward) && !is_strided(forward)) return true;
  // Elsewhere the windows are copied, which is slow for narrow ones with channels first.
  const bool copies_fast = has_inner_channels(problem.x) || problem.dw.size(-1) >= 8;
  return pixels_of(problem.dout) == 1 ||
         (copies_fast && (problem.x.size(1) < 8 || !suits_hopper_wgrad(problem, device)));
}

}  // namespace gemmet::detail::cuda

#include "backends/cuda/conv/gradients/rules.hpp"

#include "backends/cuda/common/candidates.hpp"
#include "backends/cuda/conv/grouped/candidates.hpp"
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

template <class P>
bool is_on_tensor_cores(const P& problem) {
  return uses_tensor_cores(problem.x.dtype, problem.precision);
}

/// cuDNN's gradients have no epilogue and no f32 result, and its small groups are faulty.
bool is_plain(const ConvTransposeProblem& problem) {
  return !has_epilogue(problem) && problem.out.dtype == problem.x.dtype && problem.groups == 1;
}

/// cuDNN's tiles are 64 channels wide, and it copies those that are not last, or not whole vectors.
bool fills_cudnns_tiles(const ConvTransposeProblem& problem) {
  return is_plain(problem) && is_on_tensor_cores(problem) && has_inner_channels(problem.x) &&
         problem.x.size(1) % 32 == 0 && problem.out.size(1) % 8 == 0 && problem.out.size(1) >= 32;
}

/// Then each phase has too short a k to repay a kernel of its own.
bool has_short_phases(const ConvTransposeProblem& problem) {
  const std::int64_t taps = std::ranges::max(part_of(problem.w.shape, 2, problem.w.rank()));
  return taps > 1 && taps <= 4;
}

}  // namespace

bool shared_copies_pay(const ConvTransposeProblem& problem, const DeviceTraits& /*device*/) {
  // A wide patch fills its own sectors, and one phase has nothing to share.
  if (windows_tile_out(problem) && problem.w.size(-1) >= 8) return false;
  if (pixels_of(problem.w) == 1 && problem.x.dtype == DType::f32) return false;
  return problem.groups == 1 && problem.out.size(1) > 4 && is_on_tensor_cores(problem) &&
         !has_inner_channels(problem.x) && is_strided(forward_of(problem));
}

bool padded_copies_pay(const ConvTransposeProblem& problem, const DeviceTraits& /*device*/) {
  if (!is_plain(problem) || !is_on_tensor_cores(problem) || windows_tile_out(problem)) return false;
  // The forward kernels would transpose a large filter twice.
  if (!has_inner_channels(problem.x)) {
    return problem.out.size(1) >= 32 && pixels_of(problem.w) > 1 &&
           4 * distinct_bytes(problem.w) > distinct_bytes(problem.x);
  }
  constexpr std::int64_t least_pixels = 1 << 18;
  return problem.out.size(1) < 8 && problem.x.size(1) >= 64 &&
         problem.out.size(0) * pixels_of(problem.out) >= least_pixels;
}

bool gemm_pays(const ConvTransposeProblem& problem, const DeviceTraits& device) {
  if (device.architecture != 90) return true;
  // wgmma reads TF32 only K-major, as the forward kernels' copy of the filter is.
  if (pixels_of(problem.w) == 1) return problem.precision != Precision::tf32;
  return !fills_cudnns_tiles(problem) || !has_short_phases(problem) || pixels_of(problem.x) == 1;
}

bool forward_kernels_pay(const ConvTransposeProblem& problem, const DeviceTraits& device) {
  const bool has_phases = is_strided(forward_of(problem));
  // Phases that the grouped kernel leaves to cuDNN take 3 to 6 times its own gradient.
  if (has_phases && problem.groups > 1 && problem.w.size(1) > 1 && !is_on_tensor_cores(problem) &&
      (problem.x.dtype != DType::f32 || problem.x.rank() != 4 ||
       problem.x.size(1) / problem.groups > most_strict_group_channels)) {
    return has_epilogue(problem);
  }
  if (!is_plain(problem)) return true;
  if (!is_on_tensor_cores(problem)) return !has_phases || problem.out.size(1) >= 8;
  // Only the Hopper kernel writes a phase in place.
  if (device.architecture != 90 || problem.x.rank() != 4) {
    return !has_phases && problem.out.size(1) < 32;
  }
  if (!fills_cudnns_tiles(problem) || pixels_of(problem.w) == 1) return true;
  return has_phases && !has_short_phases(problem);
}

bool forward_kernels_pay(const FilterGradientProblem& problem, const DeviceTraits& /*device*/) {
  // Those have no split-K, so dw alone must fill the device.
  return problem.groups > 1 && problem.dw.dtype == problem.x.dtype && pixels_of(problem.dw) >= 64 &&
         problem.dw.size(1) >= 16 && count_of(problem.dw.shape) >= 1 << 20;
}

bool padded_copies_pay(const FilterGradientProblem& problem, const DeviceTraits& /*device*/) {
  return problem.groups == 1 && (is_16_bit_float(problem.x.dtype) ||
                                 (!is_on_tensor_cores(problem) && has_disjoint_windows(problem)));
}

bool folding_pays(const FilterGradientProblem& problem, const DeviceTraits& device) {
  const std::int64_t channels = problem.x.size(1);
  if (!suits_hopper_wgrad(problem, device) || channels > 32 || has_disjoint_windows(problem)) {
    return false;
  }
  if (channels < 8) return true;
  if (channels % 8 != 0 || !has_inner_channels(problem.x)) return false;
  if (problem.window.at(3).before == 0) return true;
  // It must repay the copy that writes out the padding.
  constexpr std::int64_t least_pixels = 1 << 14;
  return channels <= 16 && problem.dout.size(0) * pixels_of(problem.dout) >= least_pixels;
}

bool gemm_pays(const FilterGradientProblem& problem, const DeviceTraits& device) {
  const bool is_last = has_inner_channels(problem.x);
  const bool has_rival = is_last && suits_hopper_wgrad(problem, device) &&
                         (problem.x.size(1) | problem.dout.size(1)) % 8 == 0;
  if (pixels_of(problem.dout) == 1) return true;
  if (pixels_of(problem.dw) == 1) {
    if (is_strided(forward_of(problem))) return !is_last || !is_on_tensor_cores(problem);
    // cuBLASLt is the slower only where it must split k.
    constexpr std::int64_t least_unsplit_weights = 1 << 19;
    return !has_rival || count_of(problem.dw.shape) >= least_unsplit_weights;
  }
  // The windows are copied, which is slow for narrow ones with channels first.
  return (is_last || problem.dw.size(-1) >= 8) &&
         (problem.x.size(1) < 8 || !is_on_tensor_cores(problem));
}

}  // namespace gemmet::detail::cuda

#include "backends/cuda/conv/rules.hpp"

#include "backends/common/errata.hpp"
#include "backends/cuda/common/candidates.hpp"
#include "backends/cuda/conv/candidates.hpp"
#include "backends/cuda/conv/depthwise/candidate.hpp"
#include "backends/cuda/conv/grouped/candidates.hpp"
#include "backends/cuda/conv/hopper/tiling.hpp"
#include "backends/cuda/conv/rival_cost.hpp"
#include "core/strides.hpp"
#include "rewrites/conv_as_matmul.hpp"
#include "rewrites/stage_conv.hpp"

namespace gemmet::detail::cuda {
namespace {

constexpr std::int64_t few_channels = 40;

std::int64_t spatial_count(const Operand& operand) {
  return count_of(part_of(operand.shape, 2, operand.rank()));
}

bool is_strided(const ConvProblem& problem) {
  return std::ranges::any_of(problem.window.axes,
                             [](const WindowAxis& axis) { return axis.stride > 1; });
}

bool runs_on_tensor_cores(const ConvProblem& problem) {
  return uses_tensor_cores(problem.x.dtype, problem.precision);
}

bool has_channels_last(const ConvProblem& problem) {
  return (problem.x.size(1) > 1 ? problem.x : problem.out).stride(1) == 1;
}

bool fills_vectors(const ConvProblem& problem, std::int64_t count) {
  return count * bytes_of(problem.x.dtype) % vector_bytes == 0;
}

}  // namespace

bool is_thin_unaligned_layer(const ConvProblem& problem) {
  const std::int64_t channels = problem.x.size(1);
  return is_pointwise(problem) && problem.groups == 1 && runs_on_tensor_cores(problem) &&
         has_channels_last(problem) && problem.epilogue.activation.kind() == ActivationKind::relu &&
         channels <= few_channels &&
         !(fills_vectors(problem, channels) && fills_vectors(problem, problem.out.size(1)));
}

bool unfusing_pays(const ConvProblem& problem, const DeviceTraits& /*device*/) {
  return is_depthwise(problem) && !problem.residual && !problem.epilogue.has_scalars();
}

bool hopper_conv_pays(const ConvProblem& problem, const DeviceTraits& device) {
  if (problem.groups > 1 && problem.w.size(1) == 1) return false;
  const std::vector<HopperConvTiling> tilings = hopper_conv_tilings(problem, device);
  if (tilings.empty()) return false;
  if (has_thin_groups(problem)) return true;
  const double own = tilings.front().seconds;
  const double rival = rival_conv_seconds(problem, device);
  // A close call goes to the vendor. But cuDNN's heuristic often picks tiles that leave SMs idle in
  // a small problem, which then takes up to twice its model's time.
  return is_pointwise(problem) ? 1.12 * own < rival : 1.15 * own < rival + 3e-6;
}

bool implicit_gemm_pays(const ConvProblem& problem, const DeviceTraits& /*device*/) {
  const std::int64_t channels = problem.x.size(1);
  const bool is_last = has_channels_last(problem);
  if (channels > few_channels || !implicit_gemm_fits(problem)) return false;
  if (!is_pointwise(problem)) {
    // cuDNN's engine for one vector of channels is right only with a ReLU: see errata.cpp.
    if (channels * bytes_of(problem.x.dtype) == vector_bytes &&
        problem.epilogue.activation.kind() != ActivationKind::relu) {
      return true;
    }
    return !fills_vectors(problem, channels) || (!is_last && channels <= 32);
  }
  // A GEMM does the same work, but fuses neither an unaligned layer's activation nor a bias that
  // is broadcast along contiguous pixels.
  if (is_thin_unaligned_layer(problem)) {
    const std::int64_t filters = problem.out.size(1);
    return channels > 1 && !fills_vectors(problem, channels) &&
           (filters <= 32 || fills_vectors(problem, filters));
  }
  if (is_strided(problem)) return false;
  if (!is_last) return problem.bias && channels <= 32;
  return problem.epilogue.has_activation() && !fills_vectors(problem, channels) &&
         fills_vectors(problem, problem.out.size(1));
}

bool matmul_pays(const ConvProblem& problem, const DeviceTraits& /*device*/) {
  if (problem.groups > 1 || !has_disjoint_windows(problem)) return false;
  // Few filters do not repay a copy of the windows.
  if (!is_pointwise(problem)) return spatial_count(problem.out) == 1 || problem.out.size(1) >= 128;
  if (!runs_on_tensor_cores(problem) || is_thin_unaligned_layer(problem)) return true;
  const std::int64_t channels = problem.x.size(1);
  const bool is_unaligned = !fills_vectors(problem, spatial_count(problem.out));
  if (is_strided(problem)) return !has_channels_last(problem) && (!is_unaligned || channels <= 128);
  if (!has_channels_last(problem) && is_unaligned) {
    // A batch of unaligned GEMMs is slower than one GEMM on a channels-last copy.
    return problem.x.size(0) == 1 || channels < 512 || problem.x.size(0) * channels < 1536;
  }
  if (!fills_vectors(problem, channels) || !fills_vectors(problem, problem.out.size(1))) {
    // cuDNN fuses the bias before an activation's pass, and a short k does not repay padding.
    return !has_channels_last(problem) || !problem.epilogue.has_activation() ||
           channels > few_channels;
  }
  // cuDNN picks better tiles for a short k with many outputs, if nothing is fused.
  constexpr std::int64_t many = 3 << 20;
  return has_epilogue(problem) || channels > most_unsplit_channels ||
         count_of(problem.out.shape) < many;
}

bool padding_channels_pays(const ConvProblem& problem, const DeviceTraits& /*device*/) {
  if (!runs_on_tensor_cores(problem)) return false;
  const std::int64_t window = spatial_count(problem.w);
  if (window == 1) {
    // A 1x1 layer repays only a change of layout, and not a copy of pixels that a stride skips.
    if (has_channels_last(problem)) return false;
    if (is_strided(problem) && !has_epilogue(problem)) return false;
  }
  if (!fills_vectors(problem, problem.x.size(1))) return problem.groups == 1;
  if (conv_is_in_order(problem, channels_last_order(problem.out.rank()))) {
    // Padding only the filters costs a copy of out, which a long k repays.
    return !fills_vectors(problem, problem.out.size(1)) && problem.groups == 1 &&
           window * problem.x.size(1) >= 400;
  }
  if (!conv_is_in_order(problem, row_major_order(problem.out.rank()))) return true;
  // With channels first cuDNN makes the same copies, and is slower at them but for large windows.
  if (has_epilogue(problem) || !fills_vectors(problem, problem.out.size(1))) return true;
  if (window == 1) return !fills_vectors(problem, spatial_count(problem.out));
  return problem.groups == 1 && window <= 9;
}

}  // namespace gemmet::detail::cuda

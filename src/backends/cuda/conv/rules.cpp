#include "backends/cuda/conv/rules.hpp"

#include "backends/common/errata.hpp"
#include "backends/cuda/common/candidates.hpp"
#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/conv/candidates.hpp"
#include "backends/cuda/conv/depthwise/candidate.hpp"
#include "backends/cuda/conv/grouped/candidates.hpp"
#include "backends/cuda/conv/hopper/tiling.hpp"
#include "backends/cuda/conv/rival_cost.hpp"
#include "backends/cuda/gemm/hopper/tiling.hpp"
#include "core/strides.hpp"
#include "rewrites/conv_as_matmul.hpp"
#include "rewrites/stage_conv.hpp"

namespace gemmet::detail::cuda {
namespace {

constexpr std::int64_t few_channels = 40;

std::int64_t spatial_count(const Operand& operand) {
  return count_of(part_of(operand.shape, 2, operand.rank()));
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

bool fills_sectors(const ConvProblem& problem, std::int64_t count) {
  return count * bytes_of(problem.x.dtype) % (2 * vector_bytes) == 0;
}

/// As a phase of a transposed convolution does. cuDNN takes up to 30 times as long to write that.
bool skips_rows(const Operand& image) {
  return image.stride(1) == 1 && image.size(-1) > 1 && image.size(-2) > 1 &&
         image.stride(-2) != image.size(-1) * image.stride(-1);
}

/// Whether it is a GEMM with an activation that the ping-pong kernel hides, and no vendor fuses.
bool suits_ping_pong(const ConvProblem& problem, const DeviceTraits& device) {
  const Operand& out = problem.out;
  const auto is_dense = [](const Operand& image) {
    return image.alignment >= vector_bytes && image.size(1) % per_vector(image.dtype) == 0 &&
           image.strides == dense_strides(image.shape, channels_last_order(image.rank()));
  };
  return problem.epilogue.activation.kind() > ActivationKind::relu && is_16_bit_float(out.dtype) &&
         problem.epilogue.beta == ScalarUse::none && is_pointwise(problem) &&
         matmul_pays(problem, device) && is_dense(problem.x) && is_dense(out) &&
         (!problem.residual || is_dense(problem.residual)) &&
         fills_wide_tiles(static_cast<double>(count_of(out.shape)),
                          std::min(out.size(1), count_of(out.shape) / out.size(1)), device);
}

}  // namespace

bool is_strided(const ConvProblem& problem) {
  return std::ranges::any_of(problem.window.axes,
                             [](const WindowAxis& axis) { return axis.stride > 1; });
}

bool transposing_pays(const ConvProblem& problem) {
  const std::int64_t channels = problem.x.size(1);
  const std::int64_t filters = problem.out.size(1);
  const std::int64_t pixels = spatial_count(problem.out);
  // An image of this many pixels has as many elements, with its results, as the filters have.
  const std::int64_t balance = channels * filters / (channels + filters);
  const bool is_tf32 = problem.x.dtype == DType::f32;
  if (problem.x.size(0) == 1) return false;
  if (!fills_vectors(problem, pixels)) return balance >= (is_tf32 ? 1 : 5) * pixels;
  // wgmma reads TF32 only K-major, and cuBLASLt's other kernels fall behind with a long k.
  return is_tf32 && channels >= 768 &&
         (balance >= 6 * pixels || (filters > 256 && !fills_sectors(problem, pixels)));
}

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
  if (is_depthwise(problem)) return false;
  // One channel is an outer product.
  if (problem.x.size(1) == 1 && is_pointwise(problem) && !is_strided(problem) &&
      has_channels_last(problem)) {
    return false;
  }
  const std::vector<HopperConvTiling> tilings = hopper_conv_tilings(problem, device);
  if (tilings.empty()) return false;
  if (problem.groups > 1 || skips_rows(problem.out)) return true;
  return !suits_ping_pong(problem, device) &&
         tilings.front().seconds < rival_conv_seconds(problem, device);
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
  const std::int64_t filters = problem.out.size(1);
  // cuDNN has better tiles for a short k with many outputs, if nothing is fused.
  constexpr std::int64_t many = 3 << 20;
  const std::int64_t plain_outputs = has_epilogue(problem) ? 0 : count_of(problem.out.shape);
  if (!has_channels_last(problem)) {
    const bool is_in_place =
        !is_strided(problem) && fills_vectors(problem, channels | spatial_count(problem.out));
    return !transposing_pays(problem) && !(is_in_place && channels <= 64 && plain_outputs >= many);
  }
  if (is_strided(problem)) return false;
  if (!fills_vectors(problem, channels) || !fills_vectors(problem, filters)) {
    // cuDNN fuses the bias before an activation's pass, and a short k does not repay padding.
    return !problem.epilogue.has_activation() || channels > few_channels;
  }
  // cuDNN also suffers less from long rows of out that straddle sectors.
  if (!fills_sectors(problem, filters)) return filters < 512 || plain_outputs < 5 * many;
  return plain_outputs < many || channels > most_unsplit_channels || filters % 64 != 0;
}

bool padding_channels_pays(const ConvProblem& problem, const DeviceTraits& /*device*/) {
  if (!runs_on_tensor_cores(problem)) return false;
  const std::int64_t window = spatial_count(problem.w);
  // A 1x1 layer repays only a change of layout.
  if (window == 1) {
    return !has_channels_last(problem) && (!is_pointwise(problem) || transposing_pays(problem));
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
  return problem.groups == 1 && window <= 9;
}

}  // namespace gemmet::detail::cuda

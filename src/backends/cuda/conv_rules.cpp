#include "backends/cuda/candidates.hpp"
#include "backends/cuda/rules.hpp"
#include "core/strides.hpp"
#include "plan/errata.hpp"
#include "rewrites/conv_as_matmul.hpp"
#include "rewrites/stage_conv.hpp"

namespace gemmet::detail::cuda {
namespace {

constexpr std::int64_t few_channels = 40;

std::int64_t spatial_count(const Operand& operand) {
  return count_of(part_of(operand.shape, 2, operand.rank()));
}

bool is_strided(const Problem& problem) {
  return std::ranges::any_of(problem.window.axes,
                             [](const WindowAxis& axis) { return axis.stride > 1; });
}

bool has_channels_last(const Problem& problem) {
  return (problem.a.size(1) > 1 ? problem.a : problem.out).stride(1) == 1;
}

bool fills_vectors(const Problem& problem, std::int64_t count) {
  return count * bytes_of(problem.a.dtype) % vector_bytes == 0;
}

}  // namespace

bool is_thin_ragged_layer(const Problem& problem) {
  const std::int64_t channels = problem.a.size(1);
  return is_pointwise(problem) && problem.window.groups == 1 && uses_tensor_cores(problem) &&
         has_channels_last(problem) && problem.formula.activation.kind() == ActivationKind::relu &&
         channels <= few_channels &&
         !(fills_vectors(problem, channels) && fills_vectors(problem, problem.out.size(1)));
}

bool is_huge(const Problem& problem, const DeviceTraits& /*device*/) {
  return exceeds_int32(problem);
}

bool own_depthwise_pays(const Problem& problem, const DeviceTraits& /*device*/) {
  constexpr std::int64_t large = 1 << 20;
  return problem.has_epilogue() || count_of(problem.out.shape) < large || problem.b.size(-1) > 5 ||
         !is_16_bit_float(problem.a.dtype) || spatial_count(problem.a) < 64;
}

bool direct_conv_pays(const Problem& problem, const DeviceTraits& /*device*/) {
  if (!is_16_bit_float(problem.a.dtype) || !has_thin_groups(problem)) return false;
  if (!is_depthwise(problem)) {
    return !grouped_conv_fits(problem) || problem.formula.beta != ScalarUse::none;
  }
  return problem.bias || problem.residual || problem.formula.has_scalars() ||
         problem.out.dtype != problem.a.dtype;
}

bool has_thin_groups(const Problem& problem) {
  return problem.window.groups > 1 && problem.b.size(1) < least_unpacked_channels;
}

bool unfusing_pays(const Problem& problem, const DeviceTraits& /*device*/) {
  return is_depthwise(problem) && !problem.residual && !problem.formula.has_scalars();
}

bool folding_pays(const Problem& problem, const DeviceTraits& /*device*/) {
  const std::int64_t channels = problem.a.size(1);
  const bool is_last = has_channels_last(problem);
  if (channels > few_channels || !folded_conv_fits(problem)) return false;
  if (!is_pointwise(problem)) {
    // cuDNN's engine for one vector of channels is right only with a ReLU: see errata.cpp.
    if (channels * bytes_of(problem.a.dtype) == vector_bytes &&
        problem.formula.activation.kind() != ActivationKind::relu) {
      return true;
    }
    return !fills_vectors(problem, channels) || (!is_last && channels <= 32);
  }
  // A product does the same work, but for a ragged one's activation and a bias along the pixels.
  if (is_thin_ragged_layer(problem)) {
    const std::int64_t filters = problem.out.size(1);
    return channels > 1 && !fills_vectors(problem, channels) &&
           (filters <= 32 || fills_vectors(problem, filters));
  }
  if (is_strided(problem)) return false;
  if (!is_last) return problem.bias && channels <= 32;
  return problem.formula.has_activation() && !fills_vectors(problem, channels) &&
         fills_vectors(problem, problem.out.size(1));
}

bool matmul_pays(const Problem& problem, const DeviceTraits& /*device*/) {
  if (!is_pointwise(problem) || problem.window.groups > 1) return false;
  if (!uses_tensor_cores(problem) || is_thin_ragged_layer(problem)) return true;
  const std::int64_t channels = problem.a.size(1);
  const bool is_ragged = !fills_vectors(problem, spatial_count(problem.out));
  if (is_strided(problem)) return !has_channels_last(problem) && (!is_ragged || channels <= 128);
  if (!has_channels_last(problem) && is_ragged) {
    // Many ragged products are better off as one, with the channels copied last.
    return problem.a.size(0) == 1 || channels < 512 || problem.a.size(0) * channels < 1536;
  }
  if (!fills_vectors(problem, channels) || !fills_vectors(problem, problem.out.size(1))) {
    // cuDNN fuses the bias before an activation's pass, and a short sum repays no padding.
    return !has_channels_last(problem) || !problem.formula.has_activation() ||
           channels > few_channels;
  }
  // cuDNN picks better tiles for a short sum with many outputs, if nothing is fused.
  constexpr std::int64_t many = 3 << 20;
  return problem.has_epilogue() || channels > most_unsplit_channels ||
         count_of(problem.out.shape) < many;
}

bool padding_channels_pays(const Problem& problem, const DeviceTraits& /*device*/) {
  if (!uses_tensor_cores(problem)) return false;
  if (grouped_conv_fits(problem)) return true;
  const std::int64_t window = spatial_count(problem.b);
  if (window == 1) {
    // So little arithmetic repays only a change of layout, and no copy of pixels that are skipped.
    if (has_channels_last(problem)) return false;
    if (is_strided(problem) && !problem.has_epilogue()) return false;
  }
  if (!fills_vectors(problem, problem.a.size(1))) return problem.window.groups == 1;
  if (conv_is_in_order(problem, channels_last_order(problem.out.rank()))) {
    // Padding only the filters costs a copy of out, which a long sum repays.
    return !fills_vectors(problem, problem.out.size(1)) && problem.window.groups == 1 &&
           window * problem.a.size(1) >= 400;
  }
  if (!conv_is_in_order(problem, row_major_order(problem.out.rank()))) return true;
  // With channels first cuDNN makes the same copies, and is slower at them but for large windows.
  if (problem.has_epilogue() || !fills_vectors(problem, problem.out.size(1))) return true;
  if (window == 1) return !fills_vectors(problem, spatial_count(problem.out));
  return problem.window.groups == 1 && window <= 9;
}

}  // namespace gemmet::detail::cuda

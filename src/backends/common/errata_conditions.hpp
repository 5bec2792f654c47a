#pragma once

// When each entry of the table in errata.cpp applies.

#include <algorithm>
#include <array>

#include "backends/common/errata.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "families/attention_backward.hpp"
#include "families/blas_triangular.hpp"
#include "families/conv.hpp"
#include "families/conv_transpose.hpp"
#include "families/filter_gradient.hpp"
#include "families/matmul.hpp"

namespace gemmet::detail::errata_conditions {

inline bool is_among(const VendorKernel& kernel, std::initializer_list<std::int64_t> numbers) {
  return std::ranges::find(numbers, kernel.number) != numbers.end();
}

// cuBLASLt

/// The algorithm that holds the TMA kernels for Hopper and Blackwell.
inline constexpr std::int64_t tma_algorithm = 66;

inline bool is_gemv(const MatmulProblem& problem) {
  return problem.out.size(-2) == 1 || problem.out.size(-1) == 1;
}

inline bool drops_split_remainder(const VendorKernel& kernel, const MatmulProblem& problem) {
  const std::int64_t k = problem.a.size(-1);
  return kernel.number == tma_algorithm && kernel.splits > 1 && k % kernel.splits != 0 &&
         k / kernel.splits % kernel.stage_k == 0;
}

inline bool overflows_leading_dimension(const VendorKernel& kernel, const MatmulProblem& problem) {
  const auto overflows = [](const Operand& matrix) {
    // A single row is passed with its length as the leading dimension.
    const std::int64_t leading =
        std::max({matrix.stride(-2), matrix.stride(-1), matrix.size(-2), matrix.size(-1)});
    return leading > int32_limit / bytes_of(matrix.dtype);
  };
  return kernel.number == tma_algorithm &&
         std::ranges::any_of(to_array(problem.named()), overflows);
}

inline bool may_add_in_memory(const VendorKernel& kernel, const MatmulProblem& problem) {
  return kernel.number == tma_algorithm && kernel.splits == 1 && kernel.adds_c &&
         !problem.epilogue.has_activation() && is_16_bit_float(problem.out.dtype);
}

inline bool has_gelu(const VendorKernel& /*kernel*/, const MatmulProblem& problem) {
  return problem.epilogue.activation.kind() == ActivationKind::gelu_tanh;
}

inline bool rounds_before_bias(const VendorKernel& kernel, const MatmulProblem& problem) {
  if (!kernel.adds_bias || !is_16_bit_float(problem.out.dtype) || kernel.number < 0) return false;
  // Only algorithms that were seen to round once are trusted.
  if (kernel.number == tma_algorithm) return false;
  if (has_gelu(kernel, problem) && !is_among(kernel, {20, 21, 23, 24})) return true;
  if (kernel.number == 14) return false;
  return kernel.splits > 1 || (kernel.adds_c && !is_among(kernel, {11, 13, 41, 42, 56}));
}

inline bool has_gelu_of_any_element(const VendorKernel& kernel, const MatmulProblem& problem) {
  return has_gelu(kernel, problem) && (kernel.adds_c || is_scaled(problem));
}

inline bool shares_a_small_input(const VendorKernel& /*kernel*/, const MatmulProblem& problem) {
  constexpr double small_bytes = 1 << 20;
  const auto is_small_and_shared = [](const Operand& input) {
    const std::int64_t elements = input.size(1) * input.size(2);
    return input.stride(0) < elements &&
           static_cast<double>(elements * bytes_of(input.dtype)) < small_bytes;
  };
  return problem.out.rank() == 3 &&
         (is_small_and_shared(problem.a) || is_small_and_shared(problem.b));
}

inline bool has_untrusted_relu(const VendorKernel& kernel, const MatmulProblem& problem) {
  return problem.epilogue.activation.kind() == ActivationKind::relu && kernel.number >= 0 &&
         !is_among(kernel, {10, 11, 12, 13, 14, 16, 22, 43, 55, 63, 66});
}

inline bool biases_a_gemv(const VendorKernel& kernel, const MatmulProblem& problem) {
  return kernel.adds_bias && is_gemv(problem);
}

inline bool is_huge_gemv(const VendorKernel& /*kernel*/, const MatmulProblem& problem) {
  return is_gemv(problem) && exceeds_int32(problem);
}

inline bool has_i8_inputs(const VendorKernel& /*kernel*/, const MatmulProblem& problem) {
  return problem.a.dtype == DType::i8;
}

inline bool outgrows_mps_share(const VendorKernel& kernel, const MatmulProblem& /*problem*/) {
  return kernel.number == tma_algorithm && kernel.outgrows_mps_share;
}

inline bool uses_tma(const VendorKernel& kernel, const MatmulProblem& /*problem*/) {
  return kernel.number == tma_algorithm;
}

inline bool adds_to_a_long_gemv(const VendorKernel& kernel, const MatmulProblem& problem) {
  return kernel.adds_c && is_gemv(problem) &&
         problem.out.size(-2) * problem.out.size(-1) > 3'145'680;
}

// cuDNN. A graph with an epilogue numbers its engines apart from a plain one.

inline bool is_engine(const VendorKernel& kernel, const ConvProblem& problem, std::int64_t plain,
                      std::int64_t fused) {
  return kernel.number == (has_epilogue(problem) ? fused : plain);
}

template <std::int64_t Number>
inline bool is_plain_engine(const VendorKernel& kernel, const ConvProblem& problem) {
  return kernel.number == Number && !has_epilogue(problem);
}

inline bool clamps_the_identity(const VendorKernel& kernel, const ConvProblem& problem) {
  return is_engine(kernel, problem, 47, few_channel_engine) && !problem.epilogue.has_activation();
}

inline bool is_pointwise_engine(const VendorKernel& kernel, const ConvProblem& problem) {
  return is_engine(kernel, problem, 58, 39);
}

inline bool splits_in_16_bits(const VendorKernel& kernel, const ConvProblem& problem) {
  return is_pointwise_engine(kernel, problem) && is_16_bit_float(problem.out.dtype) &&
         problem.w.size(1) > most_unsplit_channels;
}

inline bool has_pointwise_epilogue(const VendorKernel& kernel, const ConvProblem& problem) {
  return is_pointwise_engine(kernel, problem) && has_epilogue(problem) &&
         (is_16_bit_float(problem.out.dtype) || problem.epilogue.has_activation());
}

/// Seen with channels that are not whole vectors, and assumed of every layout that the engines
/// copy.
inline bool rounds_addends_to_tf32(const VendorKernel& kernel, const ConvProblem& problem) {
  constexpr std::int64_t per_vector = vector_bytes / sizeof(float);
  if (!is_among(kernel, {26, 29}) || !kernel.uses_tensor_cores || problem.x.dtype != DType::f32 ||
      !(problem.bias || problem.residual)) {
    return false;
  }
  return problem.out.stride(1) != 1 || problem.w.size(1) % per_vector != 0 ||
         problem.w.size(0) / problem.groups % per_vector != 0;
}

inline bool packs_groups(const VendorKernel& kernel, const ConvProblem& problem) {
  return kernel.uses_tensor_cores && problem.groups > 1 &&
         problem.w.size(1) < least_unpacked_channels;
}

// cuDNN's gradients. Each direction numbers its engines apart.

inline bool packs_dgrad_groups(const VendorKernel& kernel, const ConvTransposeProblem& problem) {
  return kernel.uses_tensor_cores && problem.groups > 1 &&
         std::min(problem.w.size(0) / problem.groups, problem.w.size(1)) < least_unpacked_channels;
}

inline bool sums_dgrad_in_16_bits(const VendorKernel& kernel, const ConvTransposeProblem& problem) {
  return kernel.number == 2 && is_16_bit_float(problem.out.dtype);
}

inline bool spoils_unreached_pixels(const VendorKernel& kernel,
                                    const ConvTransposeProblem& problem) {
  return is_among(kernel, {40, 43, 56, 57, 58}) &&
         std::ranges::any_of(problem.window.axes,
                             [](const WindowAxis& axis) { return axis.stride > 1; });
}

/// Seen with taps of 2 x 1, a stride of 4 x 3 and a dilation of 2, and assumed wherever a window of
/// several taps skips pixels.
inline bool has_empty_phases(const VendorKernel& /*kernel*/, const ConvTransposeProblem& problem) {
  bool skips = false;
  bool has_taps = false;
  for (int dim = 2; dim < problem.w.rank(); ++dim) {
    const WindowAxis axis = problem.axis(dim);
    skips = skips || axis.stride > axis.taps || (axis.stride > 1 && axis.dilation > 1);
    has_taps = has_taps || axis.taps > 1;
  }
  return skips && has_taps;
}

inline bool packs_wgrad_groups(const VendorKernel& kernel, const FilterGradientProblem& problem) {
  return kernel.uses_tensor_cores && problem.groups > 1 &&
         std::min(problem.dw.size(0) / problem.groups, problem.dw.size(1)) <
             least_unpacked_channels;
}

/// Seen with engine 1, and assumed of the others, as frameworks never ask this of them.
inline bool has_uneven_padding(const VendorKernel& /*kernel*/,
                               const FilterGradientProblem& problem) {
  return std::ranges::any_of(problem.window.axes,
                             [](const WindowAxis& axis) { return axis.before != axis.after; });
}

inline bool sums_wgrad_in_16_bits(const VendorKernel& kernel,
                                  const FilterGradientProblem& problem) {
  return is_among(kernel, {47, 61}) && is_16_bit_float(problem.dw.dtype);
}

inline bool is_inexact_wgrad(const VendorKernel& kernel, const FilterGradientProblem& /*problem*/) {
  return kernel.number == 17;
}

// oneDNN

inline bool name_has(const VendorKernel& kernel, std::string_view part) {
  return kernel.name.find(part) != std::string_view::npos;
}

inline bool has_activation(const VendorKernel& /*kernel*/, const ConvProblem& problem) {
  return problem.epilogue.has_activation();
}

/// bf16 is multiplied in pairs of channels. An odd last one is paired with whatever lies next,
/// under a weight of 0.
inline bool leaves_a_channel_unpaired(const VendorKernel& /*kernel*/, const ConvProblem& problem) {
  const std::int64_t groups = problem.groups;
  const bool is_depthwise = groups > 1 && problem.w.size(0) == groups && problem.w.size(1) == 1;
  return problem.x.dtype == DType::bf16 && problem.w.size(1) % 2 != 0 && !is_depthwise;
}

/// The same for a row of an AMX tile, which is 64 bytes. The depthwise kernels use no tiles.
inline bool leaves_an_amx_tile_unfilled(const VendorKernel& kernel, const ConvProblem& problem) {
  return name_has(kernel, "amx") && !name_has(kernel, "_dw") &&
         problem.w.size(1) * bytes_of(problem.x.dtype) % 64 != 0;
}

/// The buffer for x is sized as if no stride passed the filter. The 1x1 kernels have no such
/// buffer.
inline bool overruns_amx_input_buffer(const VendorKernel& kernel, const ConvProblem& problem) {
  if (!name_has(kernel, "amx") || name_has(kernel, "1x1")) return false;
  for (int dim = 2; dim < problem.w.rank(); ++dim) {
    if (problem.window.at(dim).stride > problem.w.size(dim)) return true;
  }
  return false;
}

/// A GEMM's bf16 kernels read pairs along k, and AMX whole rows of a tile, as a convolution's do.
inline bool reads_past_k(const VendorKernel& kernel, const MatmulProblem& problem) {
  if (!is_16_bit_float(problem.a.dtype)) return false;
  const std::int64_t unit = name_has(kernel, "amx") ? 32 : 2;
  return problem.a.size(-1) % unit != 0;
}

inline bool saturates_i8_pairs(const VendorKernel& kernel, const MatmulProblem& problem) {
  return problem.a.dtype == DType::i8 && !name_has(kernel, "vnni") && !name_has(kernel, "amx");
}

// cuBLAS and OpenBLAS

inline bool inverts_a_diagonal(const VendorKernel& /*kernel*/, const TriangularProblem& problem) {
  return problem.is_trsm && !problem.triangle.is_unit;
}

inline bool has_ragged_queries(const VendorKernel& /*kernel*/,
                               const AttentionBackwardProblem& problem) {
  return problem.q.size(2) % 128 != 0;
}

inline bool sums_heads_of_a_group(const VendorKernel& /*kernel*/,
                                  const AttentionBackwardProblem& problem) {
  return problem.q.size(1) > problem.k.size(1);
}

}  // namespace gemmet::detail::errata_conditions

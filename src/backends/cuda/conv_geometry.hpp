#pragma once

// A 2-D convolution as gemmet's kernels take it, in 32 bits.

#include "backends/cuda/formula.hpp"
#include "backends/cuda/kernels/conv_axis.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cuda {

inline int narrow(std::int64_t value) { return static_cast<int>(value); }

/// Whether its offsets fit, and so do positions some way beyond the padded image.
inline bool conv_fits_32_bits(const Problem& problem) {
  return !exceeds_int32(problem) && std::ranges::all_of(std::array{2, 3}, [&](int dim) {
    const WindowAxis& axis = problem.window.at(dim);
    return axis.before + problem.a.size(dim) + axis.after < int32_limit / 2;
  });
}

inline kernels::Each<int> narrow_strides(const Problem& problem, int dim) {
  return for_each_slot(
      [strides = strides_along(problem, dim)](Slot slot) { return narrow(strides[slot]); });
}

inline kernels::ConvAxis conv_axis(const Problem& problem, int dim) {
  const WindowAxis& axis = problem.window.at(dim);
  return {.strides = narrow_strides(problem, dim),
          .size = narrow(problem.a.size(dim)),
          .outputs = narrow(problem.out.size(dim)),
          .taps = narrow(problem.b.size(dim)),
          .stride = narrow(axis.stride),
          .dilation = narrow(axis.dilation),
          .before = narrow(axis.before)};
}

/// Whether a channels-last operand has aligned runs of `channels` at every pixel.
inline bool has_channel_runs(const Operand& operand, std::int64_t channels) {
  if (!operand) return true;
  return operand.stride(1) == 1 && operand.alignment >= channels * bytes_of(operand.dtype) &&
         std::ranges::all_of(std::array{0, 2, 3},
                             [&](int dim) { return operand.stride(dim) % channels == 0; });
}

/// How much of a dimension the windows of `outputs` neighbouring outputs cover.
inline std::int64_t patch_size(const Problem& problem, int dim, std::int64_t outputs) {
  const WindowAxis& axis = problem.window.at(dim);
  return ((outputs - 1) * axis.stride) + ((problem.b.size(dim) - 1) * axis.dilation) + 1;
}

}  // namespace gemmet::detail::cuda

#pragma once

// A 2-D convolution as gemmet's kernels take it, with 32-bit indexing.

#include <algorithm>
#include <array>

#include "backends/cuda/common/bind.hpp"
#include "backends/cuda/conv/axis.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "families/conv.hpp"

namespace gemmet::detail::cuda {

inline int narrow(std::int64_t value) { return static_cast<int>(value); }

/// Whether its offsets fit, and so do positions some way beyond the padded image.
inline bool conv_fits_32_bits(const ConvProblem& problem) {
  return !exceeds_int32(problem) && std::ranges::all_of(std::array{2, 3}, [&](int dim) {
    const WindowAxis& axis = problem.window.at(dim);
    return axis.before + problem.x.size(dim) + axis.after < int32_limit / 2;
  });
}

inline kernels::ConvStrides narrow_strides(const ConvProblem& problem, int dim) {
  const ConvOperands<std::int64_t> strides = problem.strides_along(dim);
  return {narrow(strides.x), narrow(strides.w), narrow(strides.bias), narrow(strides.residual),
          narrow(strides.out)};
}

/// The binder of the kernels that take any epilogue.
template <class Params>
void bind_conv(Params& params, const ConvArguments& arguments) {
  params.x = arguments.data.x;
  params.w = arguments.data.w;
  bind(params.epilogue, arguments);
}

inline kernels::ConvAxis conv_axis(const ConvProblem& problem, int dim) {
  const WindowAxis& axis = problem.window.at(dim);
  return {.strides = narrow_strides(problem, dim),
          .size = narrow(problem.x.size(dim)),
          .outputs = narrow(problem.out.size(dim)),
          .taps = narrow(problem.w.size(dim)),
          .stride = narrow(axis.stride),
          .dilation = narrow(axis.dilation),
          .before = narrow(axis.before)};
}

/// Whether a channels-last operand can be accessed in aligned vectors of `channels` elements.
inline bool has_channel_vectors(const Operand& operand, std::int64_t channels) {
  if (!operand) return true;
  return operand.stride(1) == 1 && operand.alignment >= channels * bytes_of(operand.dtype) &&
         std::ranges::all_of(std::array{0, 2, 3},
                             [&](int dim) { return operand.stride(dim) % channels == 0; });
}

/// The same of x, bias, residual and out.
inline bool images_have_channel_vectors(const ConvProblem& problem, std::int64_t channels) {
  return std::ranges::all_of(
      std::array{&problem.x, &problem.bias, &problem.residual, &problem.out},
      [&](const Operand* image) { return has_channel_vectors(*image, channels); });
}

}  // namespace gemmet::detail::cuda

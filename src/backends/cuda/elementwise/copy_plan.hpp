#pragma once

// What the plans of the kernels with only an x and an out share.

#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/elementwise/copy_dimensions.hpp"
#include "families/elementwise.hpp"

namespace gemmet::detail::cuda {

inline kernels::CopyOffsets copy_strides(const CopyProblem& problem, int dim) {
  return {.x = problem.x.stride(dim), .out = problem.out.stride(dim)};
}

/// `transposed` is the dimension in which x is contiguous, or -1 for a copy that is no transpose.
inline kernels::CopyDimensions copy_dimensions(const CopyProblem& problem, int transposed = -1) {
  const int inner = problem.out.rank() - 1;
  kernels::CopyDimensions dims;
  dims.inner = nest_dim(problem, copy_strides, inner);
  if (transposed >= 0) dims.transposed = nest_dim(problem, copy_strides, transposed);
  dims.outer = nest_of(problem, copy_strides, 0, inner, transposed);
  return dims;
}

inline constexpr auto bind_x_and_out = [](auto& params, const auto& arguments) {
  params.x = arguments.data.x;
  params.out = arguments.data.out;
};

}  // namespace gemmet::detail::cuda

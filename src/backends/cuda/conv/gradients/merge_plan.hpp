#pragma once

// The host's side of merge.hpp.

#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/conv/gradients/merge.hpp"
#include "core/strides.hpp"
#include "families/filter_gradient.hpp"

namespace gemmet::detail::cuda {

inline std::size_t bytes_per_split(const FilterGradientProblem& problem) {
  return static_cast<std::size_t>(count_of(problem.dw.shape)) *
         (problem.dw.dtype == DType::f64 ? sizeof(double) : sizeof(float));
}

/// A split has dw's dimensions in `order`, the outermost first.
inline kernels::MergeParams merge_params(const Operand& dw, const Dims& order, int splits,
                                         bool accumulate, const DeviceTraits& device) {
  kernels::MergeParams params;
  for (int place = order.size() - 1; place >= 0; --place) {
    const auto dim = static_cast<int>(order[place]);
    params.weights.dims[params.weights.rank++] = {kernels::Divisor{dw.size(dim)}, {dw.stride(dim)}};
  }
  params.weights.count = count_of(dw.shape);
  params.splits = splits;
  // As many threads as the device holds, with a few loads each, and whole sectors for each load.
  const std::int64_t lanes = std::int64_t{1024} * device.multiprocessors / params.weights.count;
  params.lanes_log = clamped_log2(std::min<std::int64_t>(lanes, splits / 4), 0, 5);
  params.dtype = dw.dtype;
  params.accumulate = accumulate;
  return params;
}

inline kernels::MergeParams merge_params(const FilterGradientProblem& problem, int splits,
                                         const DeviceTraits& device) {
  const int rank = problem.dw.rank();
  return merge_params(problem.dw, joined(part_of(row_major_order(rank), 2, rank), {0, 1}), splits,
                      problem.accumulate, device);
}

inline void bind_merge(kernels::MergeParams& params, const FilterGradientArguments& arguments) {
  params.dw = arguments.data.dw;
  params.partials = arguments.workspace;
  params.alpha = kernel_factor(arguments.alpha);
}

}  // namespace gemmet::detail::cuda

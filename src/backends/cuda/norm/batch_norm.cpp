#include "backends/cuda/norm/batch_norm.hpp"

#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/norm/candidates.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cuda {
namespace {

kernels::BatchNormOffsets strides_of(const BatchNormProblem& problem, int dim) {
  return {.x = problem.x.stride(dim),
          .scale = problem.scale.stride(dim),
          .bias = problem.bias.stride(dim),
          .out = problem.out.stride(dim),
          .mean = problem.mean.stride(dim),
          .variance = problem.variance.stride(dim)};
}

bool changes_channel(const BatchNormProblem& problem, int dim) {
  const kernels::BatchNormOffsets strides = strides_of(problem, dim);
  return strides.scale != 0 || strides.bias != 0 || strides.mean != 0 || strides.variance != 0;
}

/// Whether the dimensions from `first` on are dense, in whole aligned vectors.
bool has_whole_vectors(const Operand& operand, int first) {
  const int rank = operand.rank();
  const Dims shape = part_of(operand.shape, first, rank);
  const std::int64_t count = per_vector(operand.dtype);
  return is_dense(shape, part_of(operand.strides, first, rank), row_major_order(shape.size())) &&
         operand.alignment >= vector_bytes && count_of(shape) % count == 0 &&
         (first == 0 || operand.stride(0) % count == 0);
}

void bind_batch_norm(kernels::BatchNormParams& params, const BatchNormArguments& arguments) {
  params.x = arguments.data.x;
  params.out = arguments.data.out;
  params.scale = arguments.data.scale;
  params.bias = arguments.data.bias;
  params.mean = arguments.data.mean;
  params.variance = arguments.data.variance;
  params.epsilon = arguments.epsilon;
}

Offer offer_batch_norm(const BatchNormProblem& problem, const Planner& planner,
                       bool may_vectorise) {
  const int rank = problem.out.rank();
  const int first = rank > 1 && !changes_channel(problem, 0) ? 1 : 0;
  const DType wide = accumulator_of(problem.x.dtype);
  const kernels::BatchNormParams params{
      .scale_is_wide = problem.scale.dtype == wide,
      .bias_is_wide = problem.bias.dtype == wide,
      .mean_is_wide = problem.mean.dtype == wide,
      .variance_is_wide = problem.variance.dtype == wide,
      .inner = nest_of(problem, strides_of, first, rank),
      .batch = first == 1 ? nest_dim(problem, strides_of, 0)
                          : kernels::NestDim<kernels::BatchNormOffsets>{}};
  const bool is_vectorised =
      may_vectorise &&
      (params.inner.rank == 1 || (params.inner.rank == 2 && !changes_channel(problem, rank - 1))) &&
      has_whole_vectors(problem.x, first) && has_whole_vectors(problem.out, first);
  return offer_kernel<BatchNormProblem>(
      is_vectorised ? "channel_vectors" : "channel_elements",
      kernels::batch_norm_launcher(problem.x.dtype, is_vectorised), params, bind_batch_norm,
      planner);
}

}  // namespace

Offer batch_norm(const BatchNormProblem& problem, const Planner& planner) {
  return offer_batch_norm(problem, planner, true);
}

Offer batch_norm_by_elements(const BatchNormProblem& problem, const Planner& planner) {
  return offer_batch_norm(problem, planner, false);
}

}  // namespace gemmet::detail::cuda

#include "backends/cuda/norm/fused_rows.hpp"

#include <cmath>

#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/norm/candidates.hpp"
#include "backends/cuda/norm/row_threads.hpp"
#include "rewrites/stage_rows.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::FusedNormParams;

/// The kernel's operands, in the order of the family's declaration.
std::array<kernels::TypedArray*, declared_count<RowNormOperands>> arrays_of(
    FusedNormParams& params) {
  return {&params.x,   &params.residual, &params.scale, &params.bias,
          &params.out, &params.sum,      &params.mean,  &params.inverse_deviation};
}

kernels::FusedNormOffsets strides_of(const RowNormProblem& problem, int dim) {
  return {.x = problem.x.stride(dim),
          .residual = problem.residual.stride(dim),
          .scale = problem.scale.stride(dim),
          .bias = problem.bias.stride(dim),
          .out = problem.out.stride(dim),
          .sum = problem.sum.stride(dim),
          .mean = problem.mean.stride(dim),
          .inverse_deviation = problem.inverse_deviation.stride(dim)};
}

FusedNormParams params_of(const RowNormProblem& problem) {
  const int rank = problem.out.rank();
  FusedNormParams params;
  for (std::size_t i = 0; i < problem.operand_count(); ++i) {
    if (problem.operand(i)) arrays_of(params)[i]->dtype = problem.operand(i).dtype;
  }
  params.is_rms = problem.is_rms;
  params.triggers_early = problem.batch_invariant;
  params.layout.rows = nest_of(problem, strides_of, 0, rank - problem.row_rank);
  params.layout.columns = nest_of(problem, strides_of, rank - problem.row_rank, rank);
  params.inverse_length = 1 / static_cast<double>(params.layout.columns.count);
  return params;
}

void bind_norm(FusedNormParams& params, const RowNormArguments& arguments) {
  const auto arrays = arrays_of(params);
  for (std::size_t i = 0; i < arrays.size(); ++i) arrays[i]->data = operand_at(arguments.data, i);
  params.split.workspace = arguments.workspace;
  params.epsilon = arguments.epsilon;
  params.root_of_epsilon = std::sqrt(arguments.epsilon);
}

}  // namespace

Offer fused_register_rows(const RowNormProblem& problem, const Planner& planner) {
  if (problem.x.dtype == DType::f64 || !problem.has_contiguous_rows()) {
    return refusal("it takes contiguous rows, and no f64");
  }
  FusedNormParams params = params_of(problem);
  const std::int64_t length = params.layout.columns.count;
  const auto threads = divide_up<std::int64_t>(length, kernels::most_per_thread);
  if (threads > kernels::most_row_threads || params.layout.rows.count > int32_limit) {
    return refusal("the rows are too long or too many");
  }
  // Four threads' quads are a whole 32-byte sector.
  params.row_threads =
      threads > 32 ? static_cast<int>(round_up<std::int64_t>(threads, 32))
                   : 1 << clamped_log2(threads, clamped_log2(length / kernels::quad, 0, 2), 5);
  const bool has_quads = std::ranges::all_of(problem.column_operands(), has_aligned_quads);
  return offer_kernel<RowNormProblem>(
      "register_rows", fused_register_rows_launcher(params, has_quads), params, bind_norm, planner);
}

Offer split_norm(const RowNormProblem& problem, const Planner& planner) {
  if (problem.x.dtype == DType::f64 || !problem.has_contiguous_rows()) {
    return refusal("it takes contiguous rows, and no f64");
  }
  FusedNormParams params = params_of(problem);
  params.split = split_of(params.layout.rows.count, params.layout.columns.count,
                          CudaBackend::of(planner).kernel_target());
  if (params.split.blocks == 0) return refusal("the rows are too short, too long or too many");
  const bool has_quads = std::ranges::all_of(problem.column_operands(), has_aligned_quads);
  return offer_kernel<RowNormProblem>("split_rows", kernels::split_norm_launcher(has_quads), params,
                                      bind_norm, planner, params.split.bytes());
}

Offer staged_norm(const RowNormProblem& problem, const Planner& planner) {
  if (problem.x.dtype == DType::f64 || problem.has_contiguous_rows() || problem.x.size(-1) == 1) {
    return refusal("copies would not bring it to a faster kernel");
  }
  return stage_rows(problem, planner, [&](const Operand* operand) {
    return problem.row_rank == 1 && operand->stride(-1) == 1;
  });
}

Offer fused_any_rows(const RowNormProblem& problem, const Planner& planner) {
  FusedNormParams params = params_of(problem);
  map_threads_to_any_rows(params.layout, CudaBackend::of(planner).kernel_target());
  if (problem.batch_invariant) {
    params.layout.row_threads_log = clamped_log2(
        divide_up<std::int64_t>(params.layout.columns.count, 8), 0, kernels::block_threads_log);
  }
  return offer_kernel<RowNormProblem>("any_rows", fused_any_rows_launcher(params), params,
                                      bind_norm, planner);
}

Offer ordered_norm(const RowNormProblem& problem, const Planner& planner) {
  const int rank = problem.out.rank();
  const std::int64_t length = count_of(part_of(problem.out.shape, rank - problem.row_rank, rank));
  if (problem.x.dtype == DType::f64 || length == 1 ||
      length > std::int64_t{kernels::most_per_thread} * kernels::most_row_threads) {
    return fused_any_rows(problem, planner);
  }
  // Rows of whole quads are summed by quads.
  const auto is_ready = [&](const Operand* operand) {
    return !*operand || (problem.row_rank == 1 && operand->stride(-1) == 1 &&
                         (length % kernels::quad != 0 || has_aligned_quads(operand)));
  };
  if (std::ranges::all_of(problem.column_operands(), is_ready)) {
    return fused_register_rows(problem, planner);
  }
  return stage_rows(problem, planner, is_ready);
}

}  // namespace gemmet::detail::cuda

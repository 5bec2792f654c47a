#include "backends/cuda/norm/rows.hpp"

#include <algorithm>
#include <cmath>

#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/norm/candidates.hpp"
#include "backends/cuda/norm/ordered_softmax.hpp"
#include "backends/cuda/norm/register_rows.hpp"
#include "backends/cuda/norm/row_threads.hpp"
#include "core/strides.hpp"
#include "rewrites/stage_rows.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::block_threads_log;

// What differs between softmax and the norms.

int row_rank(const SoftmaxProblem& /*problem*/) { return 1; }
int row_rank(const RowNormProblem& problem) { return problem.row_rank; }

bool is_masked(const SoftmaxProblem& problem) {
  return problem.lengths || problem.causal != Causal::none;
}
bool is_masked(const RowNormProblem& /*problem*/) { return false; }

/// The operands that have a value for each column. Some may be absent.
std::array<const Operand*, 2> column_operands(const SoftmaxProblem& problem) {
  return {&problem.x, &problem.out};
}
std::array<const Operand*, 4> column_operands(const RowNormProblem& problem) {
  return {&problem.x, &problem.scale, &problem.bias, &problem.out};
}

template <class P>
bool has_aligned_rows(const P& problem) {
  return std::ranges::all_of(column_operands(problem), [&](const Operand* operand) {
    return rows_are_aligned(*operand, problem.out.rank() - 1);
  });
}

template <class P>
bool has_contiguous_rows(const P& problem) {
  const auto is_strided = [](const Operand* one) { return *one && one->stride(-1) != 1; };
  return row_rank(problem) == 1 && std::ranges::none_of(column_operands(problem), is_strided);
}

/// Whether a thread's vectors lie at the same place in every operand.
bool shares_vectors(const SoftmaxProblem& problem) {
  Operand difference = problem.x;
  for (int dim = 0; dim < difference.rank(); ++dim) {
    difference.strides[dim] -= problem.out.strides[dim];
  }
  return problem.out.alignment == vector_bytes &&
         rows_are_aligned(difference, difference.rank() - 1);
}
bool shares_vectors(const RowNormProblem& problem) {
  return has_aligned_rows(problem) && problem.x.size(-1) % per_vector(problem.x.dtype) == 0;
}

kernels::SoftmaxOffsets softmax_strides(const SoftmaxProblem& problem, int dim) {
  return {.x = problem.x.stride(dim),
          .out = problem.out.stride(dim),
          .lengths = problem.lengths.stride(dim),
          .query = problem.query_stride(dim)};
}

kernels::RowNormOffsets norm_strides(const RowNormProblem& problem, int dim) {
  return {.x = problem.x.stride(dim),
          .scale = problem.scale.stride(dim),
          .bias = problem.bias.stride(dim),
          .out = problem.out.stride(dim),
          .mean = problem.mean.stride(dim),
          .inverse_deviation = problem.inverse_deviation.stride(dim)};
}

template <class Params, class P>
Params with_dimensions(const P& problem, typename Params::Offsets (*strides_of)(const P&, int)) {
  const int rank = problem.out.rank();
  Params params;
  params.rows = nest_of(problem, strides_of, 0, rank - row_rank(problem));
  params.columns = nest_of(problem, strides_of, rank - row_rank(problem), rank);
  return params;
}

kernels::SoftmaxParams params_of(const SoftmaxProblem& problem) {
  auto params = with_dimensions<kernels::SoftmaxParams>(problem, softmax_strides);
  params.is_log = problem.is_log;
  params.lengths_are_i64 = problem.lengths.dtype == DType::i64;
  params.causal = problem.causal;
  params.queries = problem.queries;
  return params;
}

kernels::RowNormParams params_of(const RowNormProblem& problem) {
  auto params = with_dimensions<kernels::RowNormParams>(problem, norm_strides);
  const DType wide = accumulator_of(problem.x.dtype);
  const auto is_plain = [&](const Operand& weights) {
    return weights && weights.dtype == problem.x.dtype;
  };
  params.is_rms = problem.is_rms;
  params.scale_is_wide = problem.scale.dtype == wide;
  params.bias_is_wide = problem.bias.dtype == wide;
  params.mean_is_wide = problem.mean.dtype == wide;
  params.inverse_deviation_is_wide = problem.inverse_deviation.dtype == wide;
  params.has_plain_weights = has_aligned_rows(problem) && is_plain(problem.scale) &&
                             (problem.is_rms || is_plain(problem.bias));
  params.inverse_length = 1 / static_cast<double>(params.columns.count);
  return params;
}

void bind_rows(kernels::SoftmaxParams& params, const SoftmaxArguments& arguments) {
  params.x = arguments.data.x;
  params.out = arguments.data.out;
  params.lengths = arguments.data.lengths;
  params.scale = kernel_factor(arguments.scale);
}

void bind_rows(kernels::RowNormParams& params, const RowNormArguments& arguments) {
  params.x = arguments.data.x;
  params.out = arguments.data.out;
  params.scale = arguments.data.scale;
  params.bias = arguments.data.bias;
  params.mean = arguments.data.mean;
  params.inverse_deviation = arguments.data.inverse_deviation;
  params.epsilon = arguments.epsilon;
  params.root_of_epsilon = std::sqrt(arguments.epsilon);
}

}  // namespace

template <class P>
Offer short_rows(const P& problem, const Planner& planner) {
  auto params = params_of(problem);
  if (!has_contiguous_rows(problem) || is_masked(problem) ||
      !map_to_short_rows(params, CudaBackend::of(planner).kernel_target())) {
    return refusal("it takes short contiguous rows, without a mask");
  }
  return offer_kernel<P>("short_rows", kernels::short_rows_launcher(params, problem.x.dtype),
                         params, bind_rows, planner);
}

template <class P>
Offer register_rows(const P& problem, const Planner& planner) {
  const DType dtype = problem.x.dtype;
  auto params = params_of(problem);
  if (!has_contiguous_rows(problem) || is_masked(problem) || !shares_vectors(problem)) {
    return refusal("it takes contiguous rows that are aligned alike, without a mask");
  }
  const std::int64_t vectors = params.columns.count / per_vector(dtype);
  if (vectors > std::int64_t{kernels::register_vectors} * kernels::block_threads ||
      params.rows.count > int32_limit / 16) {
    return refusal("the rows are too long or too many");
  }
  const bool has_ends = !has_aligned_rows(problem) || params.columns.count % per_vector(dtype) != 0;
  const kernels::Target& target = CudaBackend::of(planner).kernel_target();
  const auto per_thread = std::clamp<std::int64_t>(
      4 * vectors * params.rows.count / busy_threads(target), 1, kernels::register_vectors);
  params.row_threads_log = clamped_log2(
      divide_up(vectors, per_thread),
      clamped_log2(has_ends ? per_vector(dtype) : std::min<std::int64_t>(vectors, 2), 0, 3),
      block_threads_log);
  return offer_kernel<P>("register_rows", kernels::register_rows_launcher(params, dtype), params,
                         bind_rows, planner);
}

template <class P>
Offer contiguous_rows(const P& problem, const Planner& planner) {
  const kernels::Target& target = CudaBackend::of(planner).kernel_target();
  const DType dtype = problem.x.dtype;
  auto params = params_of(problem);
  if (!has_contiguous_rows(problem)) return refusal("the rows are not contiguous");
  if (params.columns.count > int32_limit / 2 || params.rows.count > int32_limit / 16) {
    return refusal("it counts in 32 bits");
  }
  params.is_unaligned = !has_aligned_rows(problem);

  const bool has_tail = is_masked(problem) || params.columns.count % per_vector(dtype) != 0;
  // Several vectors a thread amortise the two reductions. Few rows get more threads each.
  const auto vectors = std::max<std::int64_t>(params.columns.count / per_vector(dtype), 1);
  const auto per_thread =
      std::clamp<std::int64_t>(vectors * params.rows.count / busy_threads(target), 1, 6);
  params.row_threads_log =
      clamped_log2(divide_up(vectors, per_thread),
                   params.is_unaligned ? 4 : (has_tail ? 3 : clamped_log2(vectors / 2, 0, 2)),
                   block_threads_log);
  // A cluster's launch and barriers cost more than a few more vectors.
  if (params.row_threads_log == block_threads_log && vectors > 8 << block_threads_log) {
    const std::int64_t per_block = std::max<std::int64_t>(4, 2 * per_thread) << block_threads_log;
    params.blocks_per_row = static_cast<int>(
        std::min<std::int64_t>(divide_up(vectors, per_block),
                               std::min(kernels::most_blocks_per_row, target.most_cluster_blocks)));
  }
  params.cached_vectors = static_cast<int>(std::min<std::int64_t>(
      divide_up(vectors, std::int64_t{params.blocks_per_row} << params.row_threads_log),
      kernels::most_cached_vectors));
  return offer_kernel<P>("contiguous_rows", kernels::contiguous_rows_launcher(params, dtype),
                         params, bind_rows, planner);
}

template <class P>
Offer staged_rows(const P& problem, const Planner& planner) {
  auto params = params_of(problem);
  if (row_rank(problem) != 1 || is_masked(problem)) {
    return refusal("it takes plain rows, without a mask");
  }
  if (!map_to_tiles(params, problem.out, 1, 16, CudaBackend::of(planner).kernel_target())) {
    return refusal("the rows are too long for a tile, or too few or too many");
  }
  return offer_kernel<P>("staged_rows", kernels::staged_rows_launcher(params, problem.x.dtype),
                         params, bind_rows, planner);
}

template <class P>
Offer any_rows(const P& problem, const Planner& planner) {
  const kernels::Target& target = CudaBackend::of(planner).kernel_target();
  auto params = params_of(problem);
  map_threads_to_any_rows(params, target);
  return offer_kernel<P>("any_rows", kernels::any_rows_launcher(params, problem.x.dtype), params,
                         bind_rows, planner);
}

Offer staged_softmax(const SoftmaxProblem& problem, const Planner& planner) {
  return stage_last_dimension(problem, planner, {&problem.x, &problem.out});
}

Offer ordered_softmax(const SoftmaxProblem& problem, const Planner& planner) {
  kernels::SoftmaxParams params = params_of(problem);
  params.row_threads_log = clamped_log2(
      divide_up(params.columns.count, per_vector(problem.x.dtype)), 0, block_threads_log);
  if (params.rows.count >> (block_threads_log - params.row_threads_log) >= 1 << 30) {
    return refusal("the grid is too large");
  }
  return offer_kernel<SoftmaxProblem>("ordered",
                                      kernels::ordered_softmax_launcher(params, problem.x.dtype),
                                      params, bind_rows, planner);
}

template Offer short_rows(const SoftmaxProblem&, const Planner&);
template Offer short_rows(const RowNormProblem&, const Planner&);
template Offer register_rows(const SoftmaxProblem&, const Planner&);
template Offer register_rows(const RowNormProblem&, const Planner&);
template Offer contiguous_rows(const SoftmaxProblem&, const Planner&);
template Offer contiguous_rows(const RowNormProblem&, const Planner&);
template Offer staged_rows(const SoftmaxProblem&, const Planner&);
template Offer staged_rows(const RowNormProblem&, const Planner&);
template Offer any_rows(const SoftmaxProblem&, const Planner&);
template Offer any_rows(const RowNormProblem&, const Planner&);

}  // namespace gemmet::detail::cuda

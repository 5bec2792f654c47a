#include "backends/cuda/attention/general.hpp"

#include "backends/cuda/attention/bind.hpp"
#include "backends/cuda/attention/candidates.hpp"
#include "backends/cuda/common/kernel_plan.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::GeneralAttentionParams;

/// Whether the kernel can load what fills a vector of accumulators at once.
bool has_wide_loads(const Operand& operand) {
  const std::int64_t width = per_vector(accumulator_of(operand.dtype));
  const std::int64_t counts =
      operand.size(3) | operand.stride(0) | operand.stride(1) | operand.stride(2);
  return operand.stride(3) == 1 && counts % width == 0 &&
         operand.alignment >= width * bytes_of(operand.dtype);
}

void bind_general(GeneralAttentionParams& params, const AttentionArguments& arguments) {
  bind(params, arguments);
  params.partials = arguments.workspace;
}

}  // namespace

Offer general_attention(const AttentionProblem& problem, const Planner& planner) {
  const std::int64_t real_bytes = bytes_of(accumulator_of(problem.q.dtype));
  const std::int64_t step = kernels::general_step_bytes / real_bytes;
  GeneralAttentionParams params{kernel_params(problem)};
  params.value_blocks = divide_up(problem.value_size(), kernels::general_value_steps * step);
  params.q_has_vectors = has_wide_loads(problem.q);
  params.k_has_vectors = has_wide_loads(problem.k);
  params.v_has_vectors = has_wide_loads(problem.v);

  const std::int64_t sequences = std::max<std::int64_t>(problem.sequences(), 1);
  const std::int64_t rows =
      problem.group() * divide_up(problem.queries(), problem.query_starts ? sequences : 1);
  const int tile_rows = rows > 2 * kernels::general_short_rows ? kernels::general_tall_rows
                                                               : kernels::general_short_rows;
  // The keys are split until each SM has as many blocks as it holds.
  const std::int64_t blocks =
      sequences * problem.key_heads() * divide_up<std::int64_t>(rows, tile_rows);
  const std::int64_t room = (tile_rows == kernels::general_tall_rows ? 3 : 6) *
                            CudaBackend::of(planner).kernel_target().multiprocessors;
  const std::int64_t split_bytes = problem.out.size(0) * problem.query_heads() * problem.queries() *
                                   (problem.value_size() + 2) * real_bytes;
  params.splits = std::max<std::int64_t>(
      1, std::min({room / (blocks * params.value_blocks), problem.keys() / (2 * step),
                   static_cast<std::int64_t>(problem.workspace_limit / split_bytes)}));
  return offer_kernel<AttentionProblem>(
      "general", kernels::general_attention_launcher(problem.q.dtype, tile_rows), params,
      bind_general, planner, params.splits > 1 ? params.splits * split_bytes : 0);
}

}  // namespace gemmet::detail::cuda

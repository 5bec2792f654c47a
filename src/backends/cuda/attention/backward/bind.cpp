#include "backends/cuda/attention/backward/bind.hpp"

#include "backends/cuda/attention/bind.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cuda {

using namespace kernels::attention_backward;

RowTiles row_tiles(const AttentionBackwardProblem& problem, bool of_keys, int rows_log) {
  const std::int64_t sequences = problem.forward().sequences();
  const std::int64_t tiles =
      divide_up((of_keys ? problem.k : problem.q).size(2), std::int64_t{1} << rows_log);
  const bool is_packed = (of_keys ? problem.key_starts : problem.query_starts).present;
  return {of_keys, rows_log, kernels::Divisor{tiles},
          is_packed ? kernels::packed_tiles(tiles, sequences) : tiles * sequences};
}

Params kernel_params(const AttentionBackwardProblem& problem) {
  const auto gradient_array = [](const Operand& gradient) {
    return GradientArray{head_array(gradient), gradient.dtype, gradient ? gradient.size(3) : 0};
  };
  return {kernel_params(problem.forward()),
          problem.q.dtype,
          head_array(problem.dout),
          head_array(problem.dlogsumexp),
          head_array(problem.row_scale),
          gradient_array(problem.dmask),
          {gradient_array(problem.dq), gradient_array(problem.dk), gradient_array(problem.dv)},
          row_tiles(problem, false, tile_rows_log),
          row_tiles(problem, true, tile_rows_log)};
}

void bind(Params& params, const AttentionBackwardArguments& arguments) {
  bind(params, forward_arguments(arguments));
  const auto& data = arguments.data;
  params.dout.data = data.dout;
  params.dlogsumexp.data = data.dlogsumexp;
  params.row_scale.data = data.row_scale;
  params.dmask.data = data.dmask;
  params.gradients[dq].data = data.dq;
  params.gradients[dk].data = data.dk;
  params.gradients[dv].data = data.dv;
}

void bind(WithLoops<Params>& params, const AttentionBackwardArguments& arguments) {
  bind(static_cast<Params&>(params), arguments);
  attention_loops::bind(params.loops, arguments);
}

}  // namespace gemmet::detail::cuda

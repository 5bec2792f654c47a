#include <fmt/core.h>

#include <array>

#include "backends/common/errata.hpp"
#include "backends/cuda/conv/candidates.hpp"
#include "backends/cuda/conv/cudnn_engines.hpp"
#include "backends/cuda/conv/rules.hpp"
#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "rewrites/stage_conv.hpp"
#include "vendor/cudnn_api.hpp"

namespace gemmet::detail::cuda {
namespace {

namespace dnn = vendor::cudnn;

constexpr ConvOperands<std::int64_t> uids{cudnn_uid(0), cudnn_uid(1), cudnn_uid(2), cudnn_uid(3),
                                          cudnn_uid(4)};

void build_graph(dnn::Graph& graph, const ConvProblem& problem, const Dims& order) {
  const DType wide = accumulator_of(problem.x.dtype);
  const Dims out_strides = strides_in(problem.out.shape, problem.out.strides, order);
  const auto stored = [&](std::int64_t uid, const Operand& operand) {
    return graph.tensor(
        {uid, operand.dtype, operand.shape, strides_in(operand.shape, operand.strides, order)});
  };
  const bool has_relu = problem.epilogue.has_activation();
  int operations_left =
      1 + (problem.residual ? 1 : 0) + (problem.bias ? 1 : 0) + (has_relu ? 1 : 0);
  const auto next_result = [&] {
    if (--operations_left == 0) return stored(uids.out, problem.out);
    return graph.tensor({std::nullopt, wide, problem.out.shape, out_strides});
  };

  const auto [stride, dilation, before, after] = lists_of(problem);
  dnn::Graph::Tensor result = next_result();
  graph.convolve(stored(uids.x, problem.x), stored(uids.w, problem.w), result,
                 {stride, dilation, before, after});
  // The precompiled engines match these operations only in this order.
  if (problem.residual) {
    const dnn::Graph::Tensor before_sum = std::exchange(result, next_result());
    graph.apply(dnn::Pointwise::add, before_sum,
                graph.tensor({uids.residual, problem.out.dtype, problem.out.shape, out_strides}),
                result);
  }
  if (problem.bias) {
    Dims shape = filled(problem.out.rank(), 1);
    shape[1] = problem.out.size(1);
    const dnn::Graph::Tensor before_sum = std::exchange(result, next_result());
    graph.apply(dnn::Pointwise::add, before_sum,
                graph.tensor({uids.bias, problem.bias.dtype, shape, dense_strides(shape, order)}),
                result);
  }
  if (has_relu) graph.apply(dnn::Pointwise::relu, result, next_result());
}

CudnnTask task_for(const ConvProblem& problem, bool is_compiled) {
  CudnnTask task{problem, problem, nullptr, is_compiled};
  if (!cudnn_fuses(problem)) return task;
  for (const Dims& order :
       {row_major_order(problem.out.rank()), channels_last_order(problem.out.rank())}) {
    if (!conv_is_in_order(problem, order)) continue;
    task.build = [&problem, order](dnn::Graph& graph) { build_graph(graph, problem, order); };
  }
  return task;
}

}  // namespace

vendor::LibraryStatus cudnn_status() { return vendor::status_of<dnn::Api>("cudnn"); }

bool cudnn_engine_predates_hopper(const Plan& plan) {
  constexpr std::array engines{10, 11, 22, 28, 32, 33, 44, 45, 46, 48};
  return std::ranges::count(engines, cudnn_engine_of(plan)) > 0;
}

bool cudnn_fuses(const ConvProblem& problem) {
  const ActivationKind kind = problem.epilogue.activation.kind();
  return !problem.epilogue.has_scalars() &&
         (kind == ActivationKind::identity || kind == ActivationKind::relu);
}

Offer cudnn_conv(const ConvProblem& problem, const Planner& planner) {
  return plan_on_cudnn(task_for(problem, false), planner, planner.variant());
}

std::vector<std::string> cudnn_variants(const ConvProblem& problem, const Planner& planner) {
  return cudnn_variants_of(task_for(problem, false), planner);
}

Offer cudnn_few_channels(const ConvProblem& problem, const Planner& planner) {
  if (!is_thin_unaligned_layer(problem)) {
    return refusal("it is no thin, ragged 1x1 layer with a ReLU");
  }
  return plan_on_cudnn(task_for(problem, false), planner, fmt::format("{}.0", few_channel_engine));
}

Offer cudnn_compiled_conv(const ConvProblem& problem, const Planner& planner) {
  return plan_on_cudnn(task_for(problem, true), planner, planner.variant());
}

std::vector<std::string> cudnn_compiled_variants(const ConvProblem& problem,
                                                 const Planner& planner) {
  return cudnn_variants_of(task_for(problem, true), planner);
}

}  // namespace gemmet::detail::cuda

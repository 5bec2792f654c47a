#include "backends/cuda/conv/gradients/cudnn_gradients.hpp"

#include "backends/cuda/conv/cudnn_engines.hpp"
#include "core/strides.hpp"
#include "rewrites/conv_gradients/stage.hpp"

namespace gemmet::detail::cuda {
namespace {

using vendor::cudnn::Graph;

bool is_bare(const ConvTransposeProblem& problem) {
  return !has_epilogue(problem) && problem.transposes_a_conv();
}
bool is_bare(const FilterGradientProblem& problem) { return !problem.has_epilogue(); }

template <class P>
void build_graph(Graph& graph, const P& problem, const ConvProblem& forward, const Dims& order) {
  const auto stored = [&](std::size_t position) {
    const Operand& operand = problem.operand(position);
    return graph.tensor(
        {cudnn_uid(position), operand.dtype, operand.shape, dense_strides(operand.shape, order)});
  };
  const auto [stride, dilation, before, after] = lists_of(forward);
  const Graph::Window window{stride, dilation, before, after};
  const Graph::Tensor first = stored(0);
  const Graph::Tensor second = stored(1);
  const Graph::Tensor result = stored(P::declared_family.output());
  if constexpr (std::is_same_v<P, ConvTransposeProblem>) {
    graph.convolve_backward_data(second, first, result, window);
  } else {
    graph.convolve_backward_filter(first, second, result, window);
  }
}

template <class P>
CudnnTask task_for(const P& problem, const ConvProblem& forward) {
  CudnnTask task{problem, forward, nullptr};
  if (!is_bare(problem) || exceeds_int32(problem)) return task;
  for (const Dims& order :
       {row_major_order(problem.x.rank()), channels_last_order(problem.x.rank())}) {
    if (!gradient_is_in_order(problem, order)) continue;
    task.build = [&, order](Graph& graph) { build_graph(graph, problem, forward, order); };
  }
  return task;
}

}  // namespace

template <class P>
Offer cudnn_gradient(const P& problem, const Planner& planner) {
  return plan_on_cudnn(task_for(problem, forward_of(problem)), planner, planner.variant());
}

template <class P>
std::vector<std::string> cudnn_gradient_variants(const P& problem, const Planner& planner) {
  return cudnn_variants_of(task_for(problem, forward_of(problem)), planner);
}

template Offer cudnn_gradient(const ConvTransposeProblem&, const Planner&);
template Offer cudnn_gradient(const FilterGradientProblem&, const Planner&);
template std::vector<std::string> cudnn_gradient_variants(const ConvTransposeProblem&,
                                                          const Planner&);
template std::vector<std::string> cudnn_gradient_variants(const FilterGradientProblem&,
                                                          const Planner&);

}  // namespace gemmet::detail::cuda

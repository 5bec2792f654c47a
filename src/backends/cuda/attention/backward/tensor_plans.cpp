// The candidates on tensor cores.

#include "backends/cuda/attention/backward/bind.hpp"
#include "backends/cuda/attention/backward/candidates.hpp"
#include "backends/cuda/attention/backward/hopper/params.hpp"
#include "backends/cuda/attention/backward/tensor_work.hpp"
#include "backends/cuda/attention/hopper/head_mapper.hpp"
#include "backends/cuda/common/variants.hpp"

namespace gemmet::detail::cuda {
namespace {

using namespace kernels::attention_backward;

constexpr BackwardKernel hopper_kernel{hopper_job_rows_log, tile_rows_log, 1, true};
constexpr BackwardKernel mma_kernel{tile_rows_log, mma_step_rows_log, 2, false};

const char* hopper_obstacle(const AttentionBackwardProblem& problem, const Planner& planner) {
  if (!CudaBackend::of(planner).kernel_target().has_wgmma) return "it needs a Hopper";
  for (const Operand* input : {&problem.q, &problem.k, &problem.v, &problem.dout}) {
    if (!HeadMapper::takes(*input)) return "it needs aligned rows, and no negative stride";
  }
  return tensor_obstacle(problem);
}

/// `finish(name, params, workspace)` makes the offer for the planner's variant.
template <class Finish>
Offer offer_tiling(const AttentionBackwardProblem& problem, const Planner& planner,
                   const BackwardKernel& kernel, const Finish& finish) {
  const DeviceTraits& device = planner.backend().traits();
  const auto tilings = backward_tilings(problem, kernel, device);
  if (tilings.empty()) return over_limit(BackwardWorkspace{problem, {DqSource::query_jobs}}.bytes);
  const BackwardTiling* const tiling = chosen_tiling(tilings, planner);
  if (tiling == nullptr) return refusal("there is no such tiling");
  if (general_launcher(problem.q.dtype) == nullptr) return refusal("the redo cannot be loaded");
  return finish(tiling->name(), tensor_params(problem, kernel, *tiling, device),
                BackwardWorkspace{problem, *tiling});
}

}  // namespace

Offer hopper_backward(const AttentionBackwardProblem& problem, const Planner& planner) {
  if (const char* const obstacle = hopper_obstacle(problem, planner)) return refusal(obstacle);
  const auto finish = [&](const std::string& name, const TensorParams& params,
                          const BackwardWorkspace& workspace) {
    const auto launcher =
        (problem.q.dtype == DType::f16 ? hopper_f16_launcher : hopper_bf16_launcher)(params);
    if (launcher == nullptr) return refusal("the kernel cannot be loaded");
    const auto mapper = [](const Operand& input) { return HeadMapper{input, tile_rows, false}; };
    const auto binder = [workspace, q = mapper(problem.q), dout = mapper(problem.dout),
                         k = mapper(problem.k),
                         v = mapper(problem.v)](WithLoops<HopperParams>& bound,
                                                const AttentionBackwardArguments& arguments) {
      bind(bound, workspace, arguments);
      attention_loops::bind(bound.loops, arguments);
      bound.maps[0][0] = q.at(arguments.data.q);
      bound.maps[0][1] = dout.at(arguments.data.dout);
      bound.maps[1][0] = k.at(arguments.data.k);
      bound.maps[1][1] = v.at(arguments.data.v);
    };
    return offer<KernelPlan<AttentionBackwardProblem, WithLoops<HopperParams>>>(
        "hopper:" + name, launcher, with_loops(HopperParams{params, {}}, problem), binder,
        CudaBackend::of(planner).kernel_target(), workspace.bytes);
  };
  return offer_tiling(problem, planner, hopper_kernel, finish);
}

std::vector<std::string> hopper_backward_variants(const AttentionBackwardProblem& problem,
                                                  const Planner& planner) {
  if (hopper_obstacle(problem, planner) != nullptr) return {};
  return other_kinds(backward_tilings(problem, hopper_kernel, planner.backend().traits()));
}

Offer mma_backward(const AttentionBackwardProblem& problem, const Planner& planner) {
  if (const char* const obstacle = tensor_obstacle(problem)) return refusal(obstacle);
  const auto finish = [&](const std::string& name, const TensorParams& params,
                          const BackwardWorkspace& workspace) {
    const auto launcher = mma_launcher(problem.q.dtype, params.size);
    if (launcher == nullptr) return refusal("its tiles do not fit shared memory");
    const auto binder = [workspace](WithLoops<TensorParams>& bound,
                                    const AttentionBackwardArguments& arguments) {
      bind(bound, workspace, arguments);
      attention_loops::bind(bound.loops, arguments);
    };
    return offer<KernelPlan<AttentionBackwardProblem, WithLoops<TensorParams>>>(
        "mma:" + name, launcher, with_loops(params, problem), binder,
        CudaBackend::of(planner).kernel_target(), workspace.bytes);
  };
  return offer_tiling(problem, planner, mma_kernel, finish);
}

std::vector<std::string> mma_backward_variants(const AttentionBackwardProblem& problem,
                                               const Planner& planner) {
  if (tensor_obstacle(problem) != nullptr) return {};
  return other_kinds(backward_tilings(problem, mma_kernel, planner.backend().traits()));
}

}  // namespace gemmet::detail::cuda

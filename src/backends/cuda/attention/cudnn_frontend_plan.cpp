#include "backends/common/errata.hpp"
#include "backends/cuda/attention/backward/bind.hpp"
#include "backends/cuda/attention/backward/candidates.hpp"
#include "backends/cuda/attention/bind.hpp"
#include "backends/cuda/attention/candidates.hpp"
#include "backends/cuda/attention/redo.hpp"
#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/common/planning_handle.hpp"
#include "core/strides.hpp"
#include "vendor/cudnn_api.hpp"
#include "vendor/cudnn_frontend_attention.hpp"

namespace gemmet::detail::cuda {
namespace {

namespace dnn = vendor::cudnn;

/// A dimension of size 1 gets the stride that would follow the others', as cuDNN refuses 0.
Layout layout_for_cudnn(const Operand& operand) {
  Dims strides = operand.strides;
  const std::int64_t span = reach_of(operand.shape, strides).highest + 1;
  for (int dim = 0; dim < 3; ++dim) {
    if (operand.size(dim) == 1) strides[dim] = span;
  }
  return {operand.dtype, operand.shape, strides};
}

dnn::AttentionGraph graph_for_cudnn(const AttentionProblem& problem) {
  dnn::AttentionGraph graph{{layout_for_cudnn(problem.q),
                             layout_for_cudnn(problem.k),
                             layout_for_cudnn(problem.v),
                             layout_for_cudnn(problem.out),
                             {}},
                            std::nullopt,
                            problem.from_bottom_right};
  if (problem.logsumexp) {
    graph.layouts.logsumexp = Layout{DType::f32, joined(problem.logsumexp.shape, {1})};
  }
  if (problem.is_banded()) graph.after = static_cast<int>(problem.after);
  return graph;
}

const char* layout_obstacle(std::initializer_list<const Operand*> operands) {
  for (const Operand* operand : operands) {
    if (!has_vector_rows(*operand)) return "cuDNN needs rows of aligned vectors";
    for (int dim = 0; dim < 3; ++dim) {
      if (operand->size(dim) > 1 && operand->stride(dim) <= 0) return "a stride is not positive";
    }
  }
  return nullptr;
}

/// Null if it takes the problem. cuDNN spreads a NaN that a mask or a length leaves out, and an
/// unused part of a cache would send every query to the slow loop.
const char* cudnn_obstacle(const AttentionProblem& problem) {
  if (!is_16_bit_float(problem.q.dtype)) return "cuDNN takes f16 and bf16";
  if (problem.mask || problem.sinks || problem.lengths || problem.page_table ||
      problem.query_starts || problem.key_starts || problem.has_softcap ||
      problem.before != AttentionProblem::unbounded) {
    return "cuDNN is used with no option but a causal mask";
  }
  if (problem.from_bottom_right && problem.queries() > problem.keys()) {
    return "some query has no key";
  }
  if (std::min(problem.queries(), problem.keys()) < 2 || exceeds_int32(problem)) {
    return "cuDNN is not used for one query or key, or past 32-bit offsets";
  }
  if (const char* const obstacle =
          layout_obstacle({&problem.q, &problem.k, &problem.v, &problem.out})) {
    return obstacle;
  }
  const Operand& logsumexp = problem.logsumexp;
  if (logsumexp && (logsumexp.alignment < vector_bytes ||
                    !is_dense(logsumexp.shape, logsumexp.strides, row_major_order(3)))) {
    return "cuDNN needs a dense, aligned logsumexp";
  }
  return nullptr;
}

const char* cudnn_obstacle(const AttentionBackwardProblem& problem) {
  if (problem.deterministic) return "cuDNN adds to dq with atomics";
  if (!problem.dq || !problem.dk || !problem.dv || problem.dlogsumexp ||
      problem.dq.dtype != problem.q.dtype || problem.dk.dtype != problem.q.dtype ||
      problem.dv.dtype != problem.q.dtype || exceeds_int32(problem)) {
    return "cuDNN gives all three gradients, in q's dtype, within 32-bit offsets and from dout "
           "alone";
  }
  const char* const obstacle = cudnn_obstacle(problem.forward());
  return obstacle != nullptr
             ? obstacle
             : layout_obstacle({&problem.dout, &problem.dq, &problem.dk, &problem.dv});
}

dnn::AttentionGraph graph_for_cudnn(const AttentionBackwardProblem& problem) {
  dnn::AttentionGraph graph = graph_for_cudnn(problem.forward());
  graph.layouts.dout = layout_for_cudnn(problem.dout);
  graph.layouts.dq = layout_for_cudnn(problem.dq);
  graph.layouts.dk = layout_for_cudnn(problem.dk);
  graph.layouts.dv = layout_for_cudnn(problem.dv);
  return graph;
}

dnn::AttentionArrays<void*> arrays_for_cudnn(const AttentionOperands<std::byte*>& data) {
  return {data.q, data.k, data.v, data.out, data.logsumexp};
}

dnn::AttentionArrays<void*> arrays_for_cudnn(const AttentionBackwardOperands<std::byte*>& data) {
  return {data.q, data.k, data.v, data.out, data.logsumexp, data.dout, data.dq, data.dk, data.dv};
}

Offer redo_after_cudnn(const AttentionProblem& problem, const Planner& planner) {
  using kernels::RedoParams;
  RedoParams params{kernel_params(problem)};
  params.key_parts = static_cast<int>(std::clamp<std::int64_t>(
      problem.keys() / kernels::block_threads, 1, RedoParams::most_key_parts));
  const auto bind_redo = [](RedoParams& own, const AttentionArguments& arguments) {
    bind(own, arguments);
    own.largest_keys = reinterpret_cast<float*>(arguments.workspace);
  };
  return offer_kernel<AttentionProblem>(
      "redo", kernels::redo_launcher(problem.q.dtype), params, bind_redo, planner,
      problem.sequences() * problem.key_heads() * params.key_parts * sizeof(float));
}

Offer redo_after_cudnn(const AttentionBackwardProblem& problem, const Planner& planner) {
  using Params = kernels::attention_backward::WithLoops<kernels::attention_backward::Params>;
  const auto bind_redo = [](Params& own, const AttentionBackwardArguments& arguments) {
    bind(own, arguments);
    own.needs_redo = reinterpret_cast<unsigned*>(arguments.workspace);
  };
  return offer_kernel<AttentionBackwardProblem>(
      "redo", kernels::attention_backward::launch_check_and_redo,
      with_loops(kernel_params(problem), problem), bind_redo, planner, sizeof(unsigned));
}

template <class P>
class CudnnAttention final : public PlanFor<P> {
 public:
  CudnnAttention(std::unique_ptr<dnn::AttentionPlan> plan, PlanPtr redo, PlanPtr general)
      : PlanFor<P>("cudnn", std::max({plan->workspace_bytes(), general->workspace_bytes(),
                                      redo ? redo->workspace_bytes() : 0})),
        plan_(std::move(plan)),
        redo_(std::move(redo)),
        general_(std::move(general)) {}

  /// A guess at its compiled kernel, as cuDNN does not report it.
  std::size_t held_bytes() const override { return std::size_t{1} << 20U; }

  void equip(Queue& queue) const override {
    CudaQueue::of(queue).handle<dnn::Handle>();
    general_->equip(queue);
  }

  void run(Queue& queue, const ArgumentsFor<P>& arguments) const override {
    // Fused kernels take the maximum of the scores before they scale them.
    if (arguments.scale <= 0 || hides_overflow(arguments.scale)) {
      return general_->run_any(queue, arguments.erased());
    }
    plan_->execute(CudaQueue::of(queue).handle_on_stream<dnn::Handle>(),
                   arrays_for_cudnn(arguments.data), static_cast<float>(arguments.scale),
                   arguments.workspace);
    if (redo_) redo_->run_any(queue, arguments.erased());
  }

 private:
  std::unique_ptr<dnn::AttentionPlan> plan_;
  PlanPtr redo_;
  PlanPtr general_;
};

template <class P>
Offer offer_cudnn(const P& problem, const Planner& planner,
                  Offer (*make_general)(const P&, const Planner&)) try {
  if (const char* const obstacle = cudnn_obstacle(problem)) return refusal(obstacle);
  if (const Erratum* const fault = find_erratum({VendorLibrary::cudnn, dnn::version()}, problem)) {
    return refusal(to_text(*fault));
  }
  Offer general = make_general(problem, planner);
  if (!general) return general;
  // The variant "bare" is cuDNN alone, as a benchmark's baseline. The tuner is not told of it.
  const Offer redo = planner.variant() == "bare" ? Offer{} : redo_after_cudnn(problem, planner);
  auto& planning = CudaBackend::of(planner).shared<PlanningHandle>();
  const std::lock_guard lock{planning.mutex};
  return offer<CudnnAttention<P>>(
      std::make_unique<dnn::AttentionPlan>(planning.handle, graph_for_cudnn(problem),
                                           problem.workspace_limit),
      redo.plan, general.plan);
} catch (const VendorError& error) {
  if (!dnn::is_refusal(error)) throw;
  return refusal(error.what());
}

}  // namespace

Offer cudnn_attention(const AttentionProblem& problem, const Planner& planner) {
  return offer_cudnn(problem, planner, general_attention);
}

Offer cudnn_backward(const AttentionBackwardProblem& problem, const Planner& planner) {
  return offer_cudnn(problem, planner, general_backward);
}

}  // namespace gemmet::detail::cuda

#include <fmt/core.h>

#include <array>
#include <mutex>

#include "backends/cuda/backend.hpp"
#include "backends/cuda/candidates.hpp"
#include "backends/cuda/errata.hpp"
#include "backends/cuda/queue.hpp"
#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "rewrites/recipe.hpp"
#include "rewrites/stage_conv.hpp"
#include "vendor/cudnn_graph.hpp"

namespace gemmet::detail::cuda {
namespace {

namespace dnn = vendor::cudnn;

/// Plans keep the handle that they were made with, so it belongs to the device, not to a Context.
struct PlanningHandle {
  std::mutex mutex;
  dnn::Handle handle;
};

constexpr std::int64_t id_of(Slot slot) { return static_cast<std::int64_t>(slot) + 1; }

class CudnnConv final : public Plan {
 public:
  CudnnConv(std::unique_ptr<const dnn::ExecutionPlan> plan, const Problem& problem)
      : Plan(fmt::format("cudnn:{}", plan->engine().index()), plan->workspace_bytes()),
        plan_(std::move(plan)) {
    for (const Slot slot : all_slots) {
      if (!problem[slot]) continue;
      slots_.push_back(slot);
      ids_.push_back(id_of(slot));
    }
  }

  void equip(Queue& queue) const override { CudaQueue::of(queue).handle<dnn::Handle>(); }

  void run(Queue& queue, const Arguments& arguments) const override {
    std::array<void*, all_slots.size()> pointers{};
    std::ranges::transform(slots_, pointers.begin(),
                           [&](Slot slot) { return arguments.data[slot]; });
    auto& handle = CudaQueue::of(queue).handle<dnn::Handle>();
    handle.set_stream(CudaQueue::of(queue).native());
    plan_->execute(handle, ids_, std::span{pointers}.first(ids_.size()), arguments.workspace);
  }

 private:
  std::unique_ptr<const dnn::ExecutionPlan> plan_;
  std::vector<Slot> slots_;
  std::vector<std::int64_t> ids_;
};

/// cuDNN reads a layout from the strides, so a dimension of size 1 needs one that fits `order`.
Dims strides_in(const Operand& operand, const Dims& order) {
  Dims strides = operand.strides;
  std::int64_t next = 1;
  for (int at = order.size() - 1; at >= 0; --at) {
    const int dim = static_cast<int>(order[at]);
    if (operand.shape[dim] == 1) strides[dim] = next;
    next = strides[dim] * operand.shape[dim];
  }
  return strides;
}

std::shared_ptr<dnn::Graph> graph_of(const Problem& problem, const Dims& order,
                                     const dnn::Handle& handle) {
  const DType wide = accumulator_of(problem.a.dtype);
  auto graph = std::make_shared<dnn::Graph>(wide);
  const auto stored = [&](Slot slot) {
    const Operand& operand = problem[slot];
    return graph->tensor({id_of(slot), operand.dtype, operand.shape, strides_in(operand, order)});
  };
  const bool has_relu = problem.formula.has_activation();
  int operations_left =
      1 + (problem.residual ? 1 : 0) + (problem.bias ? 1 : 0) + (has_relu ? 1 : 0);
  const auto next_result = [&] {
    if (--operations_left == 0) return stored(Slot::out);
    return graph->tensor({std::nullopt, wide, problem.out.shape, strides_in(problem.out, order)});
  };

  const auto [stride, dilation, before, after] = lists_of(problem);
  dnn::Graph::Tensor result = next_result();
  graph->convolve(stored(Slot::a), stored(Slot::b), result, {stride, dilation, before, after});
  // The precompiled engines know these operations in this order only.
  if (problem.residual) {
    const dnn::Graph::Tensor before_sum = std::exchange(result, next_result());
    graph->add(before_sum,
               graph->tensor({id_of(Slot::residual), problem.out.dtype, problem.out.shape,
                              strides_in(problem.out, order)}),
               result);
  }
  if (problem.bias) {
    Dims shape = filled(problem.out.rank(), 1);
    shape[1] = problem.out.size(1);
    const dnn::Graph::Tensor before_sum = std::exchange(result, next_result());
    graph->add(
        before_sum,
        graph->tensor({id_of(Slot::bias), problem.bias.dtype, shape, dense_strides(shape, order)}),
        result);
  }
  if (has_relu) graph->apply(CUDNN_POINTWISE_RELU_FWD, result, next_result());
  graph->finish(handle);
  return graph;
}

bool keeps_the_rules(const dnn::EngineChoice& engine, const Problem& problem) {
  // Transforms mix neighbouring pixels, so a NaN would spoil outputs that never see it.
  if (engine.has(CUDNN_NUMERICAL_NOTE_FFT) || engine.has(CUDNN_NUMERICAL_NOTE_WINOGRAD)) {
    return false;
  }
  if (is_faulty(engine.index(), problem)) return false;
  if (engine.has(CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION)) return false;
  if (engine.has(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS)) return false;
  if (problem.deterministic && engine.has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC)) return false;
  const bool needs_all_bits = problem.a.dtype == DType::f32 && problem.precision != Precision::tf32;
  return !needs_all_bits || !engine.has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
}

/// cuDNN has many ways to say that it cannot run a graph. Only a broken device is a failure.
bool is_refusal(const VendorError& error) {
  return CUDNN_STATUS_CATEGORY(error.status()) != CUDNN_STATUS_EXECUTION_FAILED;
}

Offer first_engine(const Problem& problem, const Dims& order, const dnn::Handle& handle,
                   bool may_compile) {
  const std::shared_ptr<const dnn::Graph> graph = graph_of(problem, order, handle);
  Offer none = refusal("cuDNN has no engine that keeps gemmet's rules");
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    for (dnn::Descriptor& configuration : dnn::heuristic(*graph, mode)) {
      try {
        dnn::EngineChoice engine{std::move(configuration)};
        if (!keeps_the_rules(engine, problem)) continue;
        if (!may_compile && engine.has(CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION)) continue;
        auto plan = std::make_unique<const dnn::ExecutionPlan>(handle, graph, std::move(engine));
        if (plan->workspace_bytes() <= problem.workspace_limit) {
          return offer<CudnnConv>(std::move(plan), problem);
        }
        if (none.wanted_bytes == 0) none = over_limit(plan->workspace_bytes());
      } catch (const VendorError& error) {
        if (!is_refusal(error)) throw;
      }
    }
  }
  return none;
}

Offer plan_on_cudnn(const Problem& problem, const Planner& planner, bool may_compile) {
  if (!cudnn_fuses(problem)) return refusal("cuDNN does not take this epilogue");
  Dims order = channels_last_order(problem.out.rank());
  if (!conv_is_in_order(problem, order)) order = row_major_order(problem.out.rank());
  if (!conv_is_in_order(problem, order)) return refusal("cuDNN does not take this layout");
  auto& planning = CudaBackend::of(planner).shared<PlanningHandle>();
  const std::lock_guard lock{planning.mutex};
  try {
    return first_engine(problem, order, planning.handle, may_compile);
  } catch (const VendorError& error) {
    if (!is_refusal(error)) throw;
    return refusal(error.what());
  }
}

}  // namespace

vendor::LibraryStatus cudnn_status() { return vendor::status_of<dnn::Api>("cudnn"); }

bool cudnn_fuses(const Problem& problem) {
  const ActivationKind kind = problem.formula.activation.kind();
  return !problem.formula.has_scalars() &&
         (kind == ActivationKind::identity || kind == ActivationKind::relu);
}

Offer cudnn_conv(const Problem& problem, const Planner& planner) {
  return plan_on_cudnn(problem, planner, false);
}

Offer cudnn_compiled_conv(const Problem& problem, const Planner& planner) {
  return plan_on_cudnn(problem, planner, true);
}

}  // namespace gemmet::detail::cuda

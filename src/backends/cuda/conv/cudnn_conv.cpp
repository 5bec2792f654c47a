#include <fmt/core.h>

#include <array>
#include <gemmet/vendor/cudnn_graph.hpp>
#include <map>
#include <mutex>

#include "backends/common/errata.hpp"
#include "backends/cuda/backend.hpp"
#include "backends/cuda/common/candidates.hpp"
#include "backends/cuda/common/planning_handle.hpp"
#include "backends/cuda/conv/candidates.hpp"
#include "backends/cuda/conv/rules.hpp"
#include "backends/cuda/queue.hpp"
#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "rewrites/stage_conv.hpp"
#include "vendor/cudnn_api.hpp"

namespace gemmet::detail::cuda {
namespace {

namespace dnn = vendor::cudnn;

/// Each operand's tensor UID in the graph.
constexpr ConvOperands<std::int64_t> uids{.x = 1, .w = 2, .bias = 3, .residual = 4, .out = 5};

std::size_t span_bytes(const Operand& operand) {
  return operand ? Layout{operand.dtype, operand.shape, operand.strides}.span_bytes() : 0;
}

class CudnnConv final : public PlanFor<ConvProblem> {
 public:
  CudnnConv(dnn::ExecutionPlan plan, const ConvProblem& problem, std::string_view variant)
      : PlanFor("cudnn:" + (variant.empty() ? std::to_string(plan.engine().index())
                                            : std::string{variant}),
                plan.workspace_bytes()),
        plan_(std::move(plan)),
        bytes_(map_operands(problem.named(), span_bytes)) {}

  std::int64_t engine() const { return plan_.engine().index(); }

  /// cuDNN does not report it. This is measured from the growth of a process's memory.
  std::size_t held_bytes() const override { return std::size_t{384} << 10U; }

  void equip(Queue& queue) const override { CudaQueue::of(queue).handle<dnn::Handle>(); }

  void run(Queue& queue, const Arguments& arguments) const override {
    std::array<dnn::Binding, declared_count<ConvOperands>> bindings;
    std::size_t count = 0;
    for (std::size_t i = 0; i < bindings.size(); ++i) {
      if (const std::size_t bytes = operand_at(bytes_, i); bytes > 0) {
        bindings[count++] = {operand_at(uids, i),
                             vendor::Memory{operand_at(arguments.data, i), bytes}};
      }
    }
    plan_.execute(CudaQueue::of(queue).handle_on_stream<dnn::Handle>(),
                  std::span{bindings}.first(count), {arguments.workspace, workspace_bytes()});
  }

 private:
  dnn::ExecutionPlan plan_;
  ConvOperands<std::size_t> bytes_;
};

dnn::Graph graph_of(const ConvProblem& problem, const Dims& order, const dnn::Handle& handle) {
  const DType wide = accumulator_of(problem.x.dtype);
  dnn::Graph graph{wide};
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
  graph.finish(handle);
  return graph;
}

bool keeps_numerical_rules(const dnn::Engine& engine, const ConvProblem& problem) {
  using enum dnn::NumericalNote;
  // FFT and Winograd mix neighbouring pixels, so a NaN would reach outputs that do not depend on
  // it.
  vendor::Flags<dnn::NumericalNote> barred{fft, winograd, reduced_precision_reduction,
                                           down_convert_inputs};
  if (problem.deterministic) barred = barred | nondeterministic;
  if (problem.x.dtype == DType::f32 && problem.precision != Precision::tf32) {
    barred = barred | tensor_core;
  }
  return (engine.numerical_notes() & barred).bits() == 0;
}

const Erratum* fault_of(const dnn::Engine& engine, const ConvProblem& problem,
                        const Planner& planner) {
  return find_erratum(
      {.library = VendorLibrary::cudnn,
       .version = dnn::version(),
       .architecture = planner.backend().traits().architecture,
       .number = engine.index(),
       .uses_tensor_cores = engine.numerical_notes().has(dnn::NumericalNote::tensor_core)},
      problem);
}

std::size_t image_bytes(const ConvProblem& problem) {
  return span_bytes(problem.x) + span_bytes(problem.out);
}

/// Whether the workspace shows that the engine copies both images, though Hopper's fastest take
/// aligned channels-last ones in place. The heuristic at times ranks such an engine first, and it
/// takes two to seven times as long.
bool copies_in_vain(const dnn::ExecutionPlan& plan, const ConvProblem& problem,
                    const Planner& planner) {
  const std::int64_t counts = problem.x.size(1) | problem.out.size(1);
  return planner.backend().traits().architecture == 90 && problem.groups == 1 &&
         uses_tensor_cores(problem.x.dtype, problem.precision) && problem.x.stride(1) == 1 &&
         counts * bytes_of(problem.x.dtype) % vector_bytes == 0 &&
         plan.workspace_bytes() >= image_bytes(problem);
}

/// Plans on the first engine that keeps the rules and that `takes` accepts. `takes` gets a variant
/// name: the engine's index, and the rank of this configuration of it in cuDNN's heuristics, as in
/// "56.2".
template <class Takes>
Offer plan_on_cudnn(const ConvProblem& problem, const Planner& planner, bool is_compiled,
                    const Takes& takes) {
  if (!cudnn_fuses(problem)) return refusal("cuDNN does not take this epilogue");
  Dims order = channels_last_order(problem.out.rank());
  if (!conv_is_in_order(problem, order)) order = row_major_order(problem.out.rank());
  if (!conv_is_in_order(problem, order)) return refusal("cuDNN does not take this layout");
  auto& planning = CudaBackend::of(planner).shared<PlanningHandle>();
  const std::lock_guard lock{planning.mutex};
  std::map<std::int64_t, int> configurations;
  const Erratum* fault_of_variant = nullptr;
  const auto accepts = [&](const dnn::Engine& engine) {
    if (engine.behavior_notes().has(dnn::BehaviorNote::runtime_compilation) != is_compiled ||
        !keeps_numerical_rules(engine, problem)) {
      return false;
    }
    const std::string name = fmt::format("{}.{}", engine.index(), configurations[engine.index()]++);
    const Erratum* const fault = fault_of(engine, problem, planner);
    if (name == planner.variant()) fault_of_variant = fault;
    return fault == nullptr && takes(name);
  };
  try {
    const dnn::Graph graph = graph_of(problem, order, planning.handle);
    auto plan = first_plan(planning.handle, graph, problem.workspace_limit, accepts);
    if (plan && planner.variant().empty() && copies_in_vain(*plan, problem, planner)) {
      auto in_place = first_plan(
          planning.handle, graph, image_bytes(problem) - 1, [&](const dnn::Engine& engine) {
            return engine.numerical_notes().has(dnn::NumericalNote::tensor_core) && accepts(engine);
          });
      if (in_place) plan = std::move(in_place);
    }
    if (fault_of_variant != nullptr) return refusal(to_text(*fault_of_variant));
    if (!plan) {
      return refusal("cuDNN has no engine that keeps gemmet's rules and the workspace limit");
    }
    return offer<CudnnConv>(std::move(*plan), problem, planner.variant());
  } catch (const VendorError& error) {
    if (!dnn::is_refusal(error)) throw;
    return refusal(error.what());
  }
}

Offer plan_variant(const ConvProblem& problem, const Planner& planner, bool is_compiled) {
  return plan_on_cudnn(problem, planner, is_compiled, [&](const std::string& name) {
    return planner.variant().empty() || planner.variant() == name;
  });
}

std::vector<std::string> variants_of(const ConvProblem& problem, const Planner& planner,
                                     bool is_compiled) {
  std::vector<std::string> names;
  plan_on_cudnn(problem, planner, is_compiled, [&](const std::string& name) {
    names.push_back(name);
    return false;
  });
  if (!names.empty()) names.erase(names.begin());
  return names;
}

}  // namespace

vendor::LibraryStatus cudnn_status() { return vendor::status_of<dnn::Api>("cudnn"); }

bool cudnn_engine_predates_hopper(const Plan& plan) {
  constexpr std::array engines{10, 11, 22, 28, 32, 33, 44, 45, 46, 48};
  return std::ranges::count(engines, dynamic_cast<const CudnnConv&>(plan).engine()) > 0;
}

bool cudnn_fuses(const ConvProblem& problem) {
  const ActivationKind kind = problem.epilogue.activation.kind();
  return !problem.epilogue.has_scalars() &&
         (kind == ActivationKind::identity || kind == ActivationKind::relu);
}

Offer cudnn_conv(const ConvProblem& problem, const Planner& planner) {
  return plan_variant(problem, planner, false);
}

std::vector<std::string> cudnn_variants(const ConvProblem& problem, const Planner& planner) {
  return variants_of(problem, planner, false);
}

Offer cudnn_few_channels(const ConvProblem& problem, const Planner& planner) {
  if (!is_thin_unaligned_layer(problem)) {
    return refusal("it is no thin, ragged 1x1 layer with a ReLU");
  }
  const std::string first_configuration = fmt::format("{}.0", few_channel_engine);
  return plan_on_cudnn(problem, planner, false,
                       [&](const std::string& name) { return name == first_configuration; });
}

Offer cudnn_compiled_conv(const ConvProblem& problem, const Planner& planner) {
  return plan_variant(problem, planner, true);
}

std::vector<std::string> cudnn_compiled_variants(const ConvProblem& problem,
                                                 const Planner& planner) {
  return variants_of(problem, planner, true);
}

}  // namespace gemmet::detail::cuda

#include <fmt/core.h>

#include <array>
#include <gemmet/vendor/cudnn_graph.hpp>
#include <map>
#include <mutex>

#include "backends/cuda/backend.hpp"
#include "backends/cuda/candidates.hpp"
#include "backends/cuda/queue.hpp"
#include "backends/cuda/rules.hpp"
#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "plan/errata.hpp"
#include "rewrites/recipe.hpp"
#include "rewrites/stage_conv.hpp"
#include "vendor/cudnn_api.hpp"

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
  CudnnConv(dnn::ExecutionPlan plan, const Problem& problem, std::string_view variant)
      : Plan("cudnn:" +
                 (variant.empty() ? std::to_string(plan.engine().index()) : std::string{variant}),
             plan.workspace_bytes()),
        plan_(std::move(plan)) {
    for (const Slot slot : all_slots) {
      const Operand& operand = problem[slot];
      if (operand) {
        bytes_[slot] = Layout{operand.dtype, operand.shape, operand.strides}.span_bytes();
      }
    }
  }

  /// cuDNN does not say. This is from a process's growth.
  std::size_t held_bytes() const override { return std::size_t{384} << 10U; }

  void equip(Queue& queue) const override { CudaQueue::of(queue).handle<dnn::Handle>(); }

  void run(Queue& queue, const Arguments& arguments) const override {
    std::array<dnn::Binding, all_slots.size()> bindings;
    std::size_t count = 0;
    for (const Slot slot : all_slots) {
      if (bytes_[slot] > 0) {
        bindings[count++] = {id_of(slot), vendor::Memory{arguments.data[slot], bytes_[slot]}};
      }
    }
    plan_.execute(CudaQueue::of(queue).handle_on_stream<dnn::Handle>(),
                  std::span{bindings}.first(count), {arguments.workspace, workspace_bytes()});
  }

 private:
  dnn::ExecutionPlan plan_;
  PerSlot<std::size_t> bytes_;
};

dnn::Graph graph_of(const Problem& problem, const Dims& order, const dnn::Handle& handle) {
  const DType wide = accumulator_of(problem.a.dtype);
  dnn::Graph graph{wide};
  const Dims out_strides = strides_in(problem.out.shape, problem.out.strides, order);
  const auto stored = [&](Slot slot) {
    const Operand& operand = problem[slot];
    return graph.tensor({id_of(slot), operand.dtype, operand.shape,
                         strides_in(operand.shape, operand.strides, order)});
  };
  const bool has_relu = problem.formula.has_activation();
  int operations_left =
      1 + (problem.residual ? 1 : 0) + (problem.bias ? 1 : 0) + (has_relu ? 1 : 0);
  const auto next_result = [&] {
    if (--operations_left == 0) return stored(Slot::out);
    return graph.tensor({std::nullopt, wide, problem.out.shape, out_strides});
  };

  const auto [stride, dilation, before, after] = lists_of(problem);
  dnn::Graph::Tensor result = next_result();
  graph.convolve(stored(Slot::a), stored(Slot::b), result, {stride, dilation, before, after});
  // The precompiled engines know these operations in this order only.
  if (problem.residual) {
    const dnn::Graph::Tensor before_sum = std::exchange(result, next_result());
    graph.apply(
        dnn::Pointwise::add, before_sum,
        graph.tensor({id_of(Slot::residual), problem.out.dtype, problem.out.shape, out_strides}),
        result);
  }
  if (problem.bias) {
    Dims shape = filled(problem.out.rank(), 1);
    shape[1] = problem.out.size(1);
    const dnn::Graph::Tensor before_sum = std::exchange(result, next_result());
    graph.apply(
        dnn::Pointwise::add, before_sum,
        graph.tensor({id_of(Slot::bias), problem.bias.dtype, shape, dense_strides(shape, order)}),
        result);
  }
  if (has_relu) graph.apply(dnn::Pointwise::relu, result, next_result());
  graph.finish(handle);
  return graph;
}

bool keeps_the_rules(const dnn::Engine& engine, const Problem& problem) {
  using enum dnn::NumericalNote;
  // Transforms mix neighbouring pixels, so a NaN would spoil outputs that never see it.
  vendor::Flags<dnn::NumericalNote> barred{fft, winograd, reduced_precision_reduction,
                                           down_convert_inputs};
  if (problem.deterministic) barred = barred | nondeterministic;
  if (problem.a.dtype == DType::f32 && problem.precision != Precision::tf32) {
    barred = barred | tensor_core;
  }
  return (engine.numerical_notes() & barred).bits() == 0;
}

const Erratum* fault_of(const dnn::Engine& engine, const Problem& problem, const Planner& planner) {
  return find_erratum(
      {.library = VendorLibrary::cudnn,
       .version = dnn::version(),
       .architecture = planner.backend().traits().architecture,
       .number = engine.index(),
       .uses_tensor_cores = engine.numerical_notes().has(dnn::NumericalNote::tensor_core)},
      problem);
}

/// Plans on the first engine that keeps the rules and that `takes`. That is passed the engine's
/// index and which of its configurations this is in cuDNN's lists, as in "56.2".
template <class Takes>
Offer plan_on_cudnn(const Problem& problem, const Planner& planner, bool is_compiled,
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
        !keeps_the_rules(engine, problem)) {
      return false;
    }
    const std::string name = fmt::format("{}.{}", engine.index(), configurations[engine.index()]++);
    const Erratum* const fault = fault_of(engine, problem, planner);
    if (name == planner.variant()) fault_of_variant = fault;
    return fault == nullptr && takes(name);
  };
  try {
    auto plan = first_plan(planning.handle, graph_of(problem, order, planning.handle),
                           problem.workspace_limit, accepts);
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

Offer plan_variant(const Problem& problem, const Planner& planner, bool is_compiled) {
  return plan_on_cudnn(problem, planner, is_compiled, [&](const std::string& name) {
    return planner.variant().empty() || planner.variant() == name;
  });
}

std::vector<std::string> variants_of(const Problem& problem, const Planner& planner,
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

bool cudnn_fuses(const Problem& problem) {
  const ActivationKind kind = problem.formula.activation.kind();
  return !problem.formula.has_scalars() &&
         (kind == ActivationKind::identity || kind == ActivationKind::relu);
}

Offer cudnn_conv(const Problem& problem, const Planner& planner) {
  return plan_variant(problem, planner, false);
}

std::vector<std::string> cudnn_variants(const Problem& problem, const Planner& planner) {
  return variants_of(problem, planner, false);
}

Offer cudnn_few_channels(const Problem& problem, const Planner& planner) {
  if (!is_thin_ragged_layer(problem)) return refusal("it is no thin, ragged 1x1 layer with a ReLU");
  const std::string first_configuration = fmt::format("{}.0", few_channel_engine);
  return plan_on_cudnn(problem, planner, false,
                       [&](const std::string& name) { return name == first_configuration; });
}

Offer cudnn_compiled_conv(const Problem& problem, const Planner& planner) {
  return plan_variant(problem, planner, true);
}

std::vector<std::string> cudnn_compiled_variants(const Problem& problem, const Planner& planner) {
  return variants_of(problem, planner, true);
}

}  // namespace gemmet::detail::cuda

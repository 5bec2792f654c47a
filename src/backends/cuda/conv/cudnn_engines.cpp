#include "backends/cuda/conv/cudnn_engines.hpp"

#include <fmt/core.h>

#include <array>
#include <map>
#include <mutex>

#include "backends/common/errata.hpp"
#include "backends/cuda/backend.hpp"
#include "backends/cuda/common/candidates.hpp"
#include "backends/cuda/common/planning_handle.hpp"
#include "backends/cuda/queue.hpp"
#include "core/dtypes.hpp"
#include "vendor/cudnn_api.hpp"

namespace gemmet::detail::cuda {
namespace {

namespace dnn = vendor::cudnn;

std::size_t span_bytes(const Operand& operand) {
  return operand ? Layout{operand.dtype, operand.shape, operand.strides}.span_bytes() : 0;
}

class CudnnConv final : public Plan {
 public:
  CudnnConv(dnn::ExecutionPlan plan, const Problem& problem, std::string_view variant)
      : Plan(problem.family(),
             "cudnn:" +
                 (variant.empty() ? std::to_string(plan.engine().index()) : std::string{variant}),
             plan.workspace_bytes(), false),
        plan_(std::move(plan)) {
    for (std::size_t i = 0; i < problem.operand_count(); ++i) {
      bytes_.at(i) = span_bytes(problem.operand(i));
    }
  }

  std::int64_t engine() const { return plan_.engine().index(); }

  /// cuDNN does not report it. This is measured from the growth of a process's memory.
  std::size_t held_bytes() const override { return std::size_t{384} << 10U; }

  void equip(Queue& queue) const override { CudaQueue::of(queue).handle<dnn::Handle>(); }

  void run_any(Queue& queue, const AnyArguments& arguments) const override {
    std::array<dnn::Binding, declared_count<ConvOperands>> bindings;
    std::size_t count = 0;
    for (std::size_t i = 0; i < bindings.size(); ++i) {
      if (const std::size_t bytes = bytes_[i]; bytes > 0) {
        bindings[count++] = {cudnn_uid(i), vendor::Memory{arguments.data[i], bytes}};
      }
    }
    plan_.execute(CudaQueue::of(queue).handle_on_stream<dnn::Handle>(),
                  std::span{bindings}.first(count), {arguments.workspace, workspace_bytes()});
  }

 private:
  dnn::ExecutionPlan plan_;
  std::array<std::size_t, declared_count<ConvOperands>> bytes_{};
};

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

const Erratum* fault_of(const dnn::Engine& engine, const Problem& problem, const Planner& planner) {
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

/// Plans on the first engine that keeps the rules and whose variant's name `takes` accepts.
Offer plan_on_first(const CudnnTask& task, const Planner& planner,
                    const std::function<bool(const std::string&)>& takes) {
  if (!task.build) return refusal("cuDNN does not take this epilogue or this layout");
  const VendorKernel any_engine{VendorLibrary::cudnn, dnn::version(),
                                planner.backend().traits().architecture};
  if (const Erratum* const fault = find_erratum(any_engine, task.problem)) {
    return refusal(to_text(*fault));
  }
  const ConvProblem& problem = task.forward;
  auto& planning = CudaBackend::of(planner).shared<PlanningHandle>();
  const std::lock_guard lock{planning.mutex};
  std::map<std::int64_t, int> configurations;
  const Erratum* fault_of_variant = nullptr;
  const auto accepts = [&](const dnn::Engine& engine) {
    if (engine.behavior_notes().has(dnn::BehaviorNote::runtime_compilation) != task.is_compiled ||
        !keeps_numerical_rules(engine, problem)) {
      return false;
    }
    const std::string name = fmt::format("{}.{}", engine.index(), configurations[engine.index()]++);
    const Erratum* const fault = fault_of(engine, task.problem, planner);
    if (name == planner.variant()) fault_of_variant = fault;
    return fault == nullptr && takes(name);
  };
  try {
    dnn::Graph graph{accumulator_of(problem.x.dtype)};
    task.build(graph);
    graph.finish(planning.handle);
    auto plan = first_plan(planning.handle, graph, problem.workspace_limit, accepts);
    if (plan && planner.variant().empty() && task.problem.is<ConvProblem>() &&
        copies_in_vain(*plan, problem, planner)) {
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
    return offer<CudnnConv>(std::move(*plan), task.problem, planner.variant());
  } catch (const VendorError& error) {
    if (!dnn::is_refusal(error)) throw;
    return refusal(error.what());
  }
}

}  // namespace

Offer plan_on_cudnn(const CudnnTask& task, const Planner& planner, std::string_view variant) {
  return plan_on_first(task, planner,
                       [&](const std::string& name) { return variant.empty() || variant == name; });
}

std::vector<std::string> cudnn_variants_of(const CudnnTask& task, const Planner& planner) {
  std::vector<std::string> names;
  plan_on_first(task, planner, [&](const std::string& name) {
    names.push_back(name);
    return false;
  });
  if (!names.empty()) names.erase(names.begin());
  return names;
}

std::int64_t cudnn_engine_of(const Plan& plan) {
  return dynamic_cast<const CudnnConv&>(plan).engine();
}

}  // namespace gemmet::detail::cuda

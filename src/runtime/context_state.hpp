#pragma once

#include <functional>
#include <gemmet/context.hpp>
#include <memory>
#include <unordered_set>

#include "plan/backend.hpp"
#include "runtime/memory.hpp"
#include "runtime/recent_plans.hpp"
#include "runtime/workspace.hpp"

namespace gemmet::detail {

/// What a Context holds.
class ContextState {
 public:
  ContextState(const Backend& backend, const ContextOptions& options);
  ContextState(const ContextState&) = delete;
  ContextState& operator=(const ContextState&) = delete;
  ~ContextState();

  static ContextState& of(const Context& context) { return context.state(); }

  const Backend& backend() const { return backend_; }
  Queue& queue() const { return *queue_; }
  const std::shared_ptr<MemorySource>& memory() const { return memory_; }
  Workspace& workspace() { return workspace_; }
  RecentPlans& recent_plans() { return recent_plans_; }
  std::size_t workspace_limit() const { return workspace_limit_; }
  void set_workspace_limit(std::size_t bytes) { workspace_limit_ = bytes; }

 private:
  friend class PlanWatch;
  friend class ProblemWatch;
  friend class Submission;
  const Backend& backend_;
  std::size_t workspace_limit_;
  std::unique_ptr<Queue> queue_;
  std::shared_ptr<MemorySource> memory_;
  Workspace workspace_;
  /// A counter for plans, and room for a result on its way to the host.
  std::unique_ptr<Block> cells_;
  RecentPlans recent_plans_;
  /// A graph may hold kernels that belong to a plan, so the cache must not free those.
  std::unordered_set<PlanPtr> seen_by_graphs_;
  std::function<void(const Plan&)> on_run_;
  std::function<void(const Problem&, const Arguments&)> on_problem_;
};

/// While it lives, `on_run` is told of each plan that the Context runs.
class PlanWatch {
 public:
  PlanWatch(ContextState& state, std::function<void(const Plan&)> on_run) : state_(state) {
    state.on_run_ = std::move(on_run);
  }
  PlanWatch(const PlanWatch&) = delete;
  PlanWatch& operator=(const PlanWatch&) = delete;
  ~PlanWatch() { state_.on_run_ = nullptr; }

 private:
  ContextState& state_;
};

/// While it lives, `on_problem` is told of each problem that the Context plans and runs at once.
class ProblemWatch {
 public:
  ProblemWatch(ContextState& state,
               std::function<void(const Problem&, const Arguments&)> on_problem)
      : state_(state) {
    state.on_problem_ = std::move(on_problem);
  }
  ProblemWatch(const ProblemWatch&) = delete;
  ProblemWatch& operator=(const ProblemWatch&) = delete;
  ~ProblemWatch() { state_.on_problem_ = nullptr; }

 private:
  ContextState& state_;
};

/// One public call's use of a Context. While it lives, the device is current.
/// All that could fail for want of a plan, a handle or memory does so before anything is enqueued.
class Submission {
 public:
  explicit Submission(ContextState& state);

  Queue& queue() const { return state_.queue(); }
  /// Throws if the stream is being captured.
  void forbid_capture(std::string_view action) const;

  /// The plan for a normalised problem, under the Context's limit.
  PlanPtr plan(Problem& problem) const;
  /// The same, with its handles made and its workspace taken. If that workspace cannot be had,
  /// it is a plan that needs less.
  PlanPtr plan_and_reserve(Problem& problem) const;
  std::byte* workspace(std::size_t bytes) const;

  /// Room on the device for one number of any dtype.
  std::byte* result_cell() const { return cells() + vector_bytes; }

  /// Runs with `arguments.workspace`, or with the Context's if that is null.
  void run(const PlanPtr& plan, Arguments& arguments) const;
  void run(Problem& problem, Arguments& arguments) const {
    if (state_.on_problem_) state_.on_problem_(problem, arguments);
    run(plan_and_reserve(problem), arguments);
  }

 private:
  PlanPtr find(const Problem& problem) const;
  std::byte* cells() const;

  ContextState& state_;
  DeviceScope scope_;
  bool capturing_;
};

/// Plans take every operand as bytes, and write only to out.
inline std::byte* bytes_at(const ConstView& view) {
  return static_cast<std::byte*>(const_cast<void*>(view.data()));
}

}  // namespace gemmet::detail

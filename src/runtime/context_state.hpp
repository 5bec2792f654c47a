#pragma once

#include <functional>
#include <gemmet/context.hpp>
#include <memory>

#include "core/journal.hpp"
#include "plan/backend.hpp"
#include "runtime/captures.hpp"
#include "runtime/chooser.hpp"
#include "runtime/memory.hpp"
#include "runtime/recent_plans.hpp"
#include "runtime/workspace.hpp"

namespace gemmet::detail {

using OnCall = std::function<void(const Problem&, const PlanPtr&, const AnyArguments&)>;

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
  Captures& captures() { return captures_; }
  RecentPlans& recent_plans() { return recent_plans_; }
  Chooser& chooser() { return chooser_; }
  /// The plan that such a call ran last, unless someone must be told of the call's problem, or the
  /// workspace would have to grow, which may fail and call for another plan.
  const RecentPlan* find_recent(const Key& key) const {
    if (on_call_ || record_.is_on()) return nullptr;
    const RecentPlan* const recent = recent_plans_.find(key);
    const bool fits =
        recent != nullptr && recent->plan->workspace_bytes() <= workspace_.size_in_use();
    return fits ? recent : nullptr;
  }
  std::size_t workspace_limit() const { return workspace_limit_; }
  void set_workspace_limit(std::size_t bytes) { workspace_limit_ = bytes; }
  bool is_batch_invariant() const { return is_batch_invariant_; }
  void set_batch_invariant(bool enabled) { is_batch_invariant_ = enabled; }

 private:
  friend class CallWatch;
  friend class Submission;
  const Backend& backend_;
  std::size_t workspace_limit_;
  bool is_batch_invariant_;
  std::unique_ptr<Queue> queue_;
  std::shared_ptr<MemorySource> memory_;
  Workspace workspace_;
  Chooser chooser_;
  const Journal& record_ = call_record();
  /// For ordinary calls: a counter for plans, and room for a result on its way to the host.
  std::unique_ptr<Block> cells_;
  RecentPlans recent_plans_;
  Captures captures_;
  OnCall on_call_;
};

/// While it lives, `on_call` is told of each plan that the Context is about to run.
class CallWatch {
 public:
  CallWatch(ContextState& state, OnCall on_call)
      : state_(state), outer_(std::exchange(state.on_call_, std::move(on_call))) {}
  CallWatch(const CallWatch&) = delete;
  CallWatch& operator=(const CallWatch&) = delete;
  ~CallWatch() { state_.on_call_ = std::move(outer_); }

 private:
  ContextState& state_;
  OnCall outer_;
};

/// One public call's use of a Context. While it lives, the device is current.
/// All that could fail for want of a plan, a handle or memory does so before anything is enqueued.
class Submission {
 public:
  explicit Submission(ContextState& state);
  Submission(const Submission&) = delete;
  Submission& operator=(const Submission&) = delete;
  ~Submission() { queue().end_work(); }

  Queue& queue() const { return state_.queue(); }
  /// Throws if the stream is being captured.
  void forbid_capture(std::string_view action) const;
  /// Waits for the stream, and throws if its work met an index out of range.
  void synchronize() const;

  /// The plan for a normalised problem, under the Context's limit.
  PlanPtr plan(Problem& problem, bool may_tune = true) const;
  /// The same, with its handles made and its workspace taken. If that workspace cannot be had,
  /// it is a plan that needs less.
  PlanPtr plan_and_reserve(Problem& problem, bool may_tune = true) const;
  /// The Context's, or under capture the graph's.
  std::byte* workspace(std::size_t bytes) const;

  /// Room on the device for one number of any dtype. Not under capture.
  std::byte* result_cell() const { return cells() + vector_bytes; }

  /// Runs with `arguments.workspace`, or with the Context's if that is null.
  void run(const Problem& problem, const PlanPtr& plan, AnyArguments& arguments) const;
  void run(Problem& problem, AnyArguments& arguments, bool may_tune = true) const {
    run(problem, plan_and_reserve(problem, may_tune), arguments);
  }
  /// The same, and later calls with this key take the fast path.
  void run_and_remember(const Key& key, Problem& problem, const Rebind& rebind,
                        AnyArguments& arguments, bool may_tune) const;
  /// For a call that has not been reduced to a problem, which needs a Context that is not observed.
  void run_unobserved(const char* operation, const PlanPtr& plan, AnyArguments& arguments) const;

 private:
  PlanPtr find(const Problem& problem, bool tunes) const;
  PlanPtr find_if_possible(const Problem& problem) const;
  std::byte* cells() const;
  CaptureState& capture() const;

  ContextState& state_;
  DeviceScope scope_;
  bool capturing_;
};

/// Plans take every operand as bytes, and write only to those that are declared as written.
inline std::byte* bytes_at(const ConstView& view) {
  return static_cast<std::byte*>(const_cast<void*>(view.data()));
}

}  // namespace gemmet::detail

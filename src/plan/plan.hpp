#pragma once

#include <cstddef>
#include <gemmet/tuning.hpp>
#include <memory>
#include <string>
#include <utility>

#include "plan/arguments.hpp"
#include "plan/problem.hpp"

namespace gemmet::detail {

class Queue;

/// What a plan can do once for a constant operand.
struct Preparation {
  std::size_t bytes = 0;
  /// Whether a run with the prepared bytes still reads the operand itself.
  bool reads_operand = true;
};

/// One way to run one Problem. It never changes and holds no stream, handle or scratch.
/// A back end's plans derive from PlanFor.
class Plan {
 public:
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;
  virtual ~Plan() = default;

  const Family& family() const { return family_; }
  const std::string& name() const { return name_; }
  std::size_t workspace_bytes() const { return workspace_bytes_; }

  bool uses_counter() const { return uses_counter_; }
  /// Null for a plan that the rules chose, and that no tuner has been asked about.
  virtual const Explanation* explanation() const { return nullptr; }

  /// Roughly the host memory that it keeps alive, with its parts and its vendor's objects.
  virtual std::size_t held_bytes() const { return 2048; }

  /// Has the queue take the handles that `run` uses.
  virtual void equip(Queue& /*queue*/) const {}
  /// Enqueues the work. The queue is equipped, and its device is current.
  virtual void run_any(Queue& queue, const AnyArguments& arguments) const = 0;

  /// For the operand at this position in the family's declaration.
  virtual Preparation preparation(std::size_t /*operand*/) const { return {}; }
  /// Fills `arguments.prepared` from `arguments.prepared_operand`. It needs no scratch.
  virtual void prepare_any(Queue& /*queue*/, const AnyArguments& /*arguments*/) const {}

 protected:
  Plan(const Family& family, std::string name, std::size_t workspace_bytes, bool uses_counter)
      : family_(family),
        name_(std::move(name)),
        workspace_bytes_(workspace_bytes),
        uses_counter_(uses_counter) {}

 private:
  const Family& family_;
  std::string name_;
  std::size_t workspace_bytes_;
  bool uses_counter_;
};

/// A plan for the family of problem `P`, which takes that family's arguments by name.
template <class P>
class PlanFor : public Plan {
 public:
  using Arguments = ArgumentsFor<P>;

  virtual void run(Queue& queue, const Arguments& arguments) const = 0;
  virtual void prepare(Queue& /*queue*/, const Arguments& /*arguments*/) const {}

  void run_any(Queue& queue, const AnyArguments& arguments) const final {
    run(queue, Arguments{arguments});
  }
  void prepare_any(Queue& queue, const AnyArguments& arguments) const final {
    prepare(queue, Arguments{arguments});
  }

 protected:
  explicit PlanFor(std::string name, std::size_t workspace_bytes = 0, bool uses_counter = false)
      : Plan(P::declared_family, std::move(name), workspace_bytes, uses_counter) {}
};

using PlanPtr = std::shared_ptr<const Plan>;

/// A candidate's answer: a plan, or the reason that it has none.
struct Offer {
  PlanPtr plan;
  std::string refusal;
  /// When only the workspace limit stood in the way, the bytes that it would have taken.
  std::size_t wanted_bytes = 0;

  explicit operator bool() const { return plan != nullptr; }
};

inline Offer refusal(std::string reason) { return {nullptr, std::move(reason)}; }

inline Offer over_limit(std::size_t wanted_bytes) {
  return {nullptr, "needs " + std::to_string(wanted_bytes) + " bytes of workspace", wanted_bytes};
}

template <class SomePlan, class... Values>
Offer offer(Values&&... values) {
  return {std::make_shared<const SomePlan>(std::forward<Values>(values)...), {}};
}

}  // namespace gemmet::detail

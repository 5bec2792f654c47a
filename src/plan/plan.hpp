#pragma once

#include <complex>
#include <cstddef>
#include <gemmet/tuning.hpp>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "plan/problem.hpp"

namespace gemmet::detail {

class Queue;

/// alpha or beta as a plan gets it: `value`, or the element at `address` in the device's memory.
struct Factor {
  std::complex<double> value;
  const void* address = nullptr;
  DType dtype = DType::f32;
  bool conjugate = false;
};

/// One element's bytes, repeated.
using Pattern = std::array<std::byte, vector_bytes>;

/// What a Problem leaves out.
struct Arguments {
  /// Each operand's first element. Plans write only through `out`, unless their Kind says more.
  PerSlot<std::byte*> data;
  Factor alpha{.value = 1};
  Factor beta{.value = 0};
  double epsilon = 0;
  Pattern pattern{};
  /// Plan::workspace_bytes() of scratch, aligned as an Allocator's block is.
  std::byte* workspace = nullptr;
  /// A 32-bit word on the device that is 0 between runs, if the plan asks for it.
  std::byte* counter = nullptr;
  /// What Plan::prepare made of one operand, if anything.
  std::optional<Slot> prepared_slot = std::nullopt;
  std::byte* prepared = nullptr;
  /// Whether the plan may run beside the copy that was enqueued just before it.
  bool is_independent = false;
  /// Whether the next plan may run beside this one.
  bool precedes_independent = false;
};

/// What a plan can do once for a constant operand.
struct Preparation {
  std::size_t bytes = 0;
  /// Whether a run with the prepared bytes still reads the operand itself.
  bool reads_operand = true;
};

/// One way to run one Problem. It never changes and holds no stream, handle or scratch.
class Plan {
 public:
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;
  virtual ~Plan() = default;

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
  virtual void run(Queue& queue, const Arguments& arguments) const = 0;

  virtual Preparation preparation(Slot /*slot*/) const { return {}; }
  /// Fills `arguments.prepared` from the operand in `arguments.prepared_slot`. It needs no scratch.
  virtual void prepare(Queue& /*queue*/, const Arguments& /*arguments*/) const {}

 protected:
  explicit Plan(std::string name, std::size_t workspace_bytes = 0, bool uses_counter = false)
      : name_(std::move(name)), workspace_bytes_(workspace_bytes), uses_counter_(uses_counter) {}

 private:
  std::string name_;
  std::size_t workspace_bytes_;
  bool uses_counter_;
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

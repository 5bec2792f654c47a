#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "plan/plan.hpp"

namespace gemmet::detail {

/// Where a step's operand lies: some bytes into a caller's operand or into a scratch buffer.
struct Place {
  std::optional<Slot> slot = std::nullopt;
  std::optional<std::size_t> buffer = std::nullopt;
  std::int64_t offset = 0;
};

/// Plans that run one after another, over the caller's operands and buffers in the workspace.
class Sequence final : public Plan {
 public:
  struct Buffer {
    std::size_t bytes = 0;
    std::size_t offset = 0;
    /// Set when the contents depend on that operand alone, and so can be prepared.
    std::optional<Slot> holds = std::nullopt;
  };

  struct Step {
    PlanPtr plan;
    PerSlot<Place> places;
    /// A step that does not take the caller's alpha or beta gets 1 or 0.
    bool takes_alpha = false;
    bool takes_beta = false;
    std::size_t workspace_offset = 0;
  };

  /// Steps that are themselves sequences are opened up, so that their copies can be prepared too.
  Sequence(std::string name, std::size_t workspace_bytes, std::vector<Buffer> buffers,
           const std::vector<Step>& steps);

  std::size_t held_bytes() const override;
  void equip(Queue& queue) const override;
  void run(Queue& queue, const Arguments& arguments) const override;
  Preparation preparation(Slot slot) const override;
  void prepare(Queue& queue, const Arguments& arguments) const override;

 private:
  void splice(const Step& outer, const Sequence& inner);
  bool prepares(const Step& step, std::optional<Slot> slot) const;
  /// The prepared bytes of `slot` that come before buffer `end`.
  std::size_t prepared_bytes(Slot slot, std::size_t end) const;
  std::byte* address(const Place& place, const Arguments& arguments) const;
  void run_step(const Step& step, Queue& queue, const Arguments& arguments, Arguments own) const;

  std::vector<Buffer> buffers_;
  std::vector<Step> steps_;
};

}  // namespace gemmet::detail

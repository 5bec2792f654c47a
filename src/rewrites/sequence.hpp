#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "plan/plan.hpp"

namespace gemmet::detail {

/// Where a step's operand lies: some bytes into a caller's operand or into a scratch buffer.
struct Place {
  /// By position in the caller's family.
  std::optional<std::size_t> operand = std::nullopt;
  std::optional<std::size_t> buffer = std::nullopt;
  std::int64_t offset = 0;
};

/// Makes a step's run-time values from the caller's.
using StepValues = std::function<AnyValues(const AnyValues&)>;

/// Plans that run one after another, over the caller's operands and buffers in the workspace.
class Sequence final : public Plan {
 public:
  struct Buffer {
    std::size_t bytes = 0;
    std::size_t offset = 0;
    /// Set when the contents depend on that operand alone, and so can be prepared.
    std::optional<std::size_t> holds = std::nullopt;
  };

  struct Step {
    PlanPtr plan;
    /// By position in the plan's family.
    std::vector<Place> places;
    StepValues values;
    std::size_t workspace_offset = 0;
  };

  /// Steps that are themselves sequences are flattened, so that their copies can be prepared too.
  Sequence(const Family& family, std::string name, std::size_t workspace_bytes,
           std::vector<Buffer> buffers, const std::vector<Step>& steps);

  std::size_t held_bytes() const override;
  void equip(Queue& queue) const override;
  void run_any(Queue& queue, const AnyArguments& arguments) const override;
  Preparation preparation(std::size_t operand) const override;
  void prepare_any(Queue& queue, const AnyArguments& arguments) const override;

 private:
  void splice(const Step& outer, const Sequence& inner);
  /// The operand of the caller's that the step's output is made from, if only one.
  std::optional<std::size_t> source_of(const Step& step) const;
  bool prepares(const Step& step, std::optional<std::size_t> operand) const;
  /// Whether it reads only one of the caller's inputs, and fills a buffer of its own.
  bool only_stages(const Step& step) const;
  /// The prepared bytes of `operand` that come before buffer `end`.
  std::size_t prepared_bytes(std::size_t operand, std::size_t end) const;
  std::byte* address(const Place& place, const AnyArguments& arguments) const;
  void run_step(const Step& step, Queue& queue, const AnyArguments& arguments, Resources own) const;

  std::vector<Buffer> buffers_;
  std::vector<Step> steps_;
};

}  // namespace gemmet::detail

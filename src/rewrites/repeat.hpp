#pragma once

#include <algorithm>

#include "core/integers.hpp"
#include "core/strides.hpp"
#include "rewrites/recipe.hpp"

namespace gemmet::detail {

/// A byte offset for each operand, by position.
using Offsets = std::array<std::int64_t, max_operands>;

/// One plan, run several times on operands that advance by a fixed number of bytes.
class Repeat final : public Plan {
 public:
  Repeat(PlanPtr piece, std::int64_t count, const Offsets& steps)
      : Plan(piece->family(), piece->name(), piece->workspace_bytes(), piece->uses_counter()),
        piece_(std::move(piece)),
        count_(count),
        steps_(steps) {}

  std::size_t held_bytes() const override { return piece_->held_bytes(); }
  void equip(Queue& queue) const override { piece_->equip(queue); }

  void run_any(Queue& queue, const AnyArguments& arguments) const override {
    AnyArguments moved = arguments;
    for (std::int64_t index = 0; index < count_; ++index) {
      for (std::size_t i = 0; i < family().roles.size(); ++i) {
        moved.data[i] = arguments.data[i] + (index * steps_[i]);
      }
      piece_->run_any(queue, moved);
    }
  }

 private:
  PlanPtr piece_;
  std::int64_t count_;
  Offsets steps_;
};

template <class Operands>
Offsets offsets_of(const Operands& piece) {
  Offsets offsets{};
  std::ranges::transform(to_array(piece), offsets.begin(),
                         [](const Ref& ref) { return ref.place.offset; });
  return offsets;
}

/// How many pieces bring every operand within 32-bit offsets.
inline std::int64_t pieces_for_int32(const Problem& problem) {
  std::int64_t largest = 0;
  for_each_operand(problem, [&](const Operand& operand) {
    const Reach reach = reach_of(operand.shape, operand.strides);
    largest = std::max({largest, count_of(operand.shape), reach.highest - reach.lowest + 1});
  });
  return divide_up(largest, int32_limit);
}

}  // namespace gemmet::detail

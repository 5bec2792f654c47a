#include "rewrites/split.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"
#include "rewrites/recipe.hpp"

namespace gemmet::detail {
namespace {

/// One plan, run several times on operands that move on by a fixed distance.
class Repeat final : public Plan {
 public:
  Repeat(PlanPtr piece, std::int64_t count, const PerSlot<std::int64_t>& distances)
      : Plan(piece->name(), piece->workspace_bytes()),
        piece_(std::move(piece)),
        count_(count),
        distances_(distances) {}

  std::size_t held_bytes() const override { return piece_->held_bytes(); }
  void equip(Queue& queue) const override { piece_->equip(queue); }

  void run(Queue& queue, const Arguments& arguments) const override {
    Arguments moved = arguments;
    for (std::int64_t index = 0; index < count_; ++index) {
      for (const Slot slot : all_slots) {
        moved.data[slot] = arguments.data[slot] + (index * distances_[slot]);
      }
      piece_->run(queue, moved);
    }
  }

 private:
  PlanPtr piece_;
  std::int64_t count_;
  PerSlot<std::int64_t> distances_;
};

/// Whether an operand is cut when out is cut along `dim`.
bool follows(const Problem& problem, Slot slot, int dim) {
  if (problem.kind == Kind::conv) return slot != Slot::b;
  const int rank = problem.out.rank();
  return !(slot == Slot::a && dim == rank - 1) && !(slot == Slot::b && dim == rank - 2);
}

/// Cuts out's dimension `dim` into pieces of `length`, and a shorter one if some is left.
Offer split(const Problem& problem, const Planner& planner, int dim, std::int64_t length) {
  const std::int64_t size = problem.out.shape[dim];
  if (length >= size) return refusal("there is nothing to cut");
  if (!planner.can_plan_parts()) return refusal("too many rewrites deep");
  const std::int64_t count = size / length;

  Recipe recipe{problem, planner};
  const auto piece_at = [&](std::int64_t begin, std::int64_t piece_length) {
    Refs piece = recipe.operands();
    for (const Slot slot : all_slots) {
      if (follows(problem, slot, dim)) piece[slot] = piece[slot].slice(dim, begin, piece_length);
    }
    return piece;
  };
  // The second piece is the least aligned of all, so its plan serves the others.
  const Refs second = piece_at(length, length);
  const Offer piece = planner.plan(with_operands(problem, second));
  if (!piece) return refusal("a piece has no plan (" + piece.refusal + ")");
  PerSlot<std::int64_t> distances;
  for (const Slot slot : all_slots) distances[slot] = second[slot].place.offset;
  recipe.step(std::make_shared<Repeat>(piece.plan, count, distances), recipe.operands(),
              problem.formula);
  if (size % length == 0) return recipe.finish(fmt::format("split({})", piece.plan->name()));
  recipe.part(problem, piece_at(count * length, size % length));
  return recipe.finish("split");
}

/// Cuts the dimension that shrinks the most operands into `pieces` or more.
Offer split_into(const Problem& problem, const Planner& planner, std::int64_t pieces) {
  const Dims& shape = problem.out.shape;
  int dim = 0;
  if (problem.is_product() && shape.size() == 2 && shape[1] > shape[0]) dim = 1;
  std::int64_t length = std::max<std::int64_t>(shape[dim] / pieces, 1);
  // Round lengths keep each piece as aligned as the whole, and fill the vendors' tiles.
  for (const std::int64_t multiple : {256, 16}) {
    if (length < multiple) continue;
    length -= length % multiple;
    break;
  }
  return split(problem, planner, dim, length);
}

int smallest_batch_dim(const Problem& problem) {
  const Dims& shape = problem.out.shape;
  return static_cast<int>(std::min_element(shape.begin(), shape.end() - 2) - shape.begin());
}

}  // namespace

Offer split_batch(const Problem& problem, const Planner& planner) {
  if (problem.out.rank() == 2) return refusal("there is no batch");
  return split(problem, planner, smallest_batch_dim(problem), 1);
}

Offer split_huge(const Problem& problem, const Planner& planner) {
  if (!exceeds_int32(problem)) return refusal("all offsets fit 32 bits");
  std::int64_t largest = 0;
  for (const Slot slot : all_slots) {
    const Operand& operand = problem[slot];
    if (!operand) continue;
    const Reach reach = reach_of(operand.shape, operand.strides);
    largest = std::max({largest, count_of(operand.shape), reach.highest - reach.lowest + 1});
  }
  return split_into(problem, planner, divide_up(largest, int32_limit));
}

Offer or_tiled(Offer whole, const Problem& problem, const Planner& planner) {
  // Tiles smaller than this spend their time on launches, and another plan does better.
  constexpr std::size_t least_tile_bytes = std::size_t{1} << 20U;
  if (whole.wanted_bytes == 0 || problem.workspace_limit < least_tile_bytes) return whole;
  // Half is left for the operand that is not cut, and for the vendor.
  const std::size_t pieces = divide_up(whole.wanted_bytes, problem.workspace_limit / 2);
  Offer tiled = split_into(problem, planner, static_cast<std::int64_t>(pieces));
  return tiled ? std::move(tiled) : std::move(whole);
}

}  // namespace gemmet::detail

#include "rewrites/conv_gradients/pieces.hpp"

#include <gemmet/allocator.hpp>

#include "rewrites/conv_gradients/steps.hpp"
#include "rewrites/repeat.hpp"

namespace gemmet::detail {
namespace {

/// Adds `size` indices in pieces of `length`, whose operands are `piece(begin, length)`. `pattern`
/// has the workspace limit that is left to them. Returns the refusal, if they have no plan.
template <class P, class Piece>
Offer add_pieces(Recipe<P>& recipe, const P& pattern, const Planner& planner, std::int64_t size,
                 std::int64_t length, const Piece& piece, const StepValues& values) {
  if (length >= size) return refusal("there is nothing to cut");
  if (!planner.can_plan_parts()) return refusal("too many rewrites deep");
  // The second piece is the least aligned of all, so its plan serves the others.
  const Refs<P> second = piece(length, length);
  Offer planned = planner.plan(with_operands(pattern, second));
  if (!planned) return refusal("a piece has no plan (" + planned.refusal + ")");
  const std::int64_t count = size / length;
  recipe.template step<P>(std::make_shared<Repeat>(planned.plan, count, offsets_of(second)),
                          piece(0, length), values);
  if (size % length != 0) recipe.part(pattern, piece(count * length, size % length), values);
  return planned;
}

Offer finish_split(const RecipeBase& recipe, const Offer& piece) {
  return piece ? recipe.finish("split[" + piece.plan->name() + "]") : piece;
}

/// A gradient to which every piece adds. One in 16 bits is summed in scratch, and rounded once.
class RunningSum {
 public:
  RunningSum(RecipeBase& recipe, const Ref& gradient, bool accumulate, std::size_t& limit)
      : gradient_(gradient), sum_(gradient) {
    if (!gradient) return;
    if (is_16_bit_float(gradient.dtype)) {
      sum_ = scratch_like(recipe, gradient, DType::f32);
      limit -= std::min(
          limit, round_up(static_cast<std::size_t>(distinct_bytes(sum_)), Allocator::alignment));
      if (accumulate) recipe.copy(gradient, sum_);
    }
    if (!accumulate) recipe.zero(sum_);
  }

  const Ref& sum() const { return sum_; }
  void round(RecipeBase& recipe) const {
    if (sum_.dtype != gradient_.dtype) recipe.copy(sum_, gradient_);
  }

 private:
  Ref gradient_;
  Ref sum_;
};

Offer split_images(const ConvTransposeProblem& problem, const Planner& planner,
                   std::int64_t length) {
  Recipe recipe{problem, planner};
  const Refs<ConvTransposeProblem> whole = recipe.operands();
  const auto piece = [&](std::int64_t begin, std::int64_t count) {
    return map_operands(
        whole, [&](const Ref& ref) { return &ref == &whole.w ? ref : ref.slice(0, begin, count); });
  };
  return finish_split(
      recipe, add_pieces(recipe, problem, planner, problem.x.size(0), length, piece, same_values));
}

Offer split_images(const FilterGradientProblem& problem, const Planner& planner,
                   std::int64_t length) {
  Recipe recipe{problem, planner};
  const Refs<FilterGradientProblem> whole = recipe.operands();
  FilterGradientProblem pattern = problem;
  pattern.accumulate = true;
  const RunningSum dw{recipe, whole.dw, problem.accumulate, pattern.workspace_limit};
  const auto piece = [&](std::int64_t begin, std::int64_t count) -> Refs<FilterGradientProblem> {
    return {whole.x.slice(0, begin, count), whole.dout.slice(0, begin, count), dw.sum()};
  };
  const Offer planned =
      add_pieces(recipe, pattern, planner, problem.x.size(0), length, piece, same_values);
  dw.round(recipe);
  return finish_split(recipe, planned);
}

Offer split_images(const ConvBackwardProblem& problem, const Planner& planner,
                   std::int64_t length) {
  Recipe recipe{problem, planner};
  const Refs<ConvBackwardProblem> whole = recipe.operands();
  ConvBackwardProblem pattern = problem;
  pattern.accumulate = true;
  const bool shares_residual = problem.dresidual.size(0) == 1;
  pattern.accumulates_dresidual = shares_residual;
  std::size_t& limit = pattern.workspace_limit;
  const RunningSum dw{recipe, count_of(problem.w.shape) > 0 ? whole.dw : Ref{}, problem.accumulate,
                      limit};
  const RunningSum dbias{recipe, whole.dbias, problem.accumulate, limit};
  const RunningSum dresidual{recipe, shares_residual ? whole.dresidual : Ref{},
                             problem.accumulates_dresidual, limit};
  const auto piece = [&](std::int64_t begin, std::int64_t count) {
    auto own = map_operands(whole, [&](const Ref& ref) {
      // An empty operand has no address to move.
      const std::int64_t first = count_of(ref.shape) > 0 ? begin : 0;
      return ref.slice(0, first, count);
    });
    own.w = whole.w;
    own.dw = dw.sum();
    own.dbias = dbias.sum();
    if (shares_residual) own.dresidual = dresidual.sum();
    return own;
  };
  const Offer planned =
      add_pieces(recipe, pattern, planner, problem.dout.size(0), length, piece, same_values);
  for (const RunningSum* sum : {&dw, &dbias, &dresidual}) sum->round(recipe);
  return finish_split(recipe, planned);
}

template <class P>
Offer split_into(const P& problem, const Planner& planner, std::int64_t pieces) {
  return split_images(problem, planner, std::max<std::int64_t>(problem.x.size(0) / pieces, 1));
}

/// Below `least_limit`, pieces spend their time on launches, and another plan does better.
template <class P>
Offer tile_if_over_limit(Offer whole, const P& problem, const Planner& planner,
                         std::size_t least_limit = std::size_t{1} << 20U) {
  if (whole.wanted_bytes == 0 || problem.workspace_limit < least_limit) return whole;
  // Half is left for the filters, and for the vendor.
  const std::size_t pieces = divide_up(whole.wanted_bytes, problem.workspace_limit / 2);
  Offer tiled = split_into(problem, planner, static_cast<std::int64_t>(pieces));
  return tiled ? std::move(tiled) : std::move(whole);
}

template <class P>
Offer split_to_int32(const P& problem, const Planner& planner) {
  if (!exceeds_int32(problem)) return refusal("all offsets fit 32 bits");
  std::int64_t largest = 0;
  for_each_operand(problem, [&](const Operand& operand) {
    const Reach reach = reach_of(operand.shape, operand.strides);
    largest = std::max({largest, count_of(operand.shape), reach.highest - reach.lowest + 1});
  });
  return split_into(problem, planner, divide_up(largest, int32_limit));
}

/// `filters` is the position of the operand whose first dimension holds the groups.
template <class P>
Offer split_to_groups(const P& problem, const Planner& planner, std::size_t filters) {
  Recipe recipe{problem, planner};
  const Refs<P> whole = recipe.operands();
  P pattern = problem;
  pattern.groups = 1;
  const auto piece = [&](std::int64_t group, std::int64_t /*count*/) {
    return map_operands(whole, [&](const Ref& ref) {
      const int dim = &ref == &operand_at(whole, filters) ? 0 : 1;
      const std::int64_t channels = ref.size(dim) / problem.groups;
      return ref.slice(dim, group * channels, channels);
    });
  };
  return finish_split(recipe,
                      add_pieces(recipe, pattern, planner, problem.groups, 1, piece, same_values));
}

}  // namespace

Offer or_tiled(Offer whole, const ConvTransposeProblem& problem, const Planner& planner) {
  return tile_if_over_limit(std::move(whole), problem, planner);
}

Offer or_tiled(Offer whole, const FilterGradientProblem& problem, const Planner& planner) {
  return tile_if_over_limit(std::move(whole), problem, planner);
}

Offer or_tiled(Offer whole, const ConvBackwardProblem& problem, const Planner& planner) {
  // It has no other plan.
  return tile_if_over_limit(std::move(whole), problem, planner, Allocator::alignment);
}

Offer split_huge(const ConvTransposeProblem& problem, const Planner& planner) {
  return split_to_int32(problem, planner);
}

Offer split_huge(const FilterGradientProblem& problem, const Planner& planner) {
  return split_to_int32(problem, planner);
}

Offer split_groups(const ConvTransposeProblem& problem, const Planner& planner) {
  return split_to_groups(problem, planner, ConvTransposeProblem::position_of("w"));
}

Offer split_groups(const FilterGradientProblem& problem, const Planner& planner) {
  return split_to_groups(problem, planner, FilterGradientProblem::position_of("dw"));
}

}  // namespace gemmet::detail

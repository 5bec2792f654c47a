#include "rewrites/unfuse.hpp"

#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "rewrites/preactivation.hpp"
#include "rewrites/recipe.hpp"
#include "rewrites/split.hpp"

namespace gemmet::detail {
namespace {

/// What the vendor still fuses when the epilogue pass works in place, if it can.
template <class P>
std::optional<P> fused_part(const P& problem, Fuses<P> fuses) {
  if (could_overflow_first(problem.out.dtype, problem.epilogue)) return std::nullopt;
  P part = problem;
  part.epilogue.activation = {};
  if (problem.epilogue.has_activation() && fuses(part)) return part;
  // A 16-bit out would round the accumulators before the bias could cancel them.
  if (is_16_bit_float(problem.out.dtype)) return std::nullopt;
  part.bias = {};
  if (problem.bias && fuses(part)) return part;
  return std::nullopt;
}

bool is_innermost(const Operand& operand, int dim) {
  return order_of(operand.shape, operand.strides)[-1] == dim;
}

/// Of the orders that vendors take, the nearest to out's.
Dims scratch_order(const MatmulProblem& problem) {
  const int rank = problem.out.rank();
  return is_innermost(problem.out, rank - 2) ? column_major_order(rank) : row_major_order(rank);
}

Dims scratch_order(const ConvProblem& problem) {
  const int rank = problem.out.rank();
  return is_innermost(problem.out, 1) ? channels_last_order(rank) : row_major_order(rank);
}

}  // namespace

template <class P>
bool unfuses_in_place(const P& problem, std::type_identity_t<Fuses<P>> fuses) {
  return fused_part(problem, fuses).has_value();
}

template <class P>
Offer unfuse(const P& problem, const Planner& planner, std::type_identity_t<Fuses<P>> fuses) {
  if (!has_epilogue(problem)) return refusal("there is no epilogue");
  Recipe recipe{problem, planner};
  const Refs<P> given = recipe.operands();
  Refs<P> first = given;

  if (const auto fused = fused_part(problem, fuses)) {
    Refs<EpilogueProblem> second{.x = given.out, .out = given.out};
    if (!fused->bias) std::swap(first.bias, second.bias);
    recipe.part(*fused, first);
    recipe.epilogue(second, {.activation = problem.epilogue.activation});
    return recipe.finish("unfuse");
  }

  P bare = problem;
  bare.epilogue = {};
  first.bias = first.residual = {};
  first.out =
      recipe.scratch(accumulator_of(given.out.dtype), given.out.shape, scratch_order(problem));
  recipe.part(bare, first);
  recipe.epilogue(
      {.x = first.out, .bias = given.bias, .residual = given.residual, .out = given.out},
      problem.epilogue);
  return or_tiled(recipe.finish("unfuse[scratch]"), problem, planner);
}

template bool unfuses_in_place(const MatmulProblem&, Fuses<MatmulProblem>);
template bool unfuses_in_place(const ConvProblem&, Fuses<ConvProblem>);
template Offer unfuse(const MatmulProblem&, const Planner&, Fuses<MatmulProblem>);
template Offer unfuse(const ConvProblem&, const Planner&, Fuses<ConvProblem>);

}  // namespace gemmet::detail

#include "rewrites/unfuse.hpp"

#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "rewrites/recipe.hpp"
#include "rewrites/split.hpp"

namespace gemmet::detail {
namespace {

/// What is left to the vendor when the pass works in place, if it can.
std::optional<Problem> fused_part(const Problem& problem, Fuses fuses) {
  Problem part = problem;
  part.formula.activation = {};
  if (problem.formula.has_activation() && fuses(part)) return part;
  // A 16-bit out would round the sums before the bias could cancel them.
  if (is_16_bit_float(problem.out.dtype)) return std::nullopt;
  part.bias = {};
  if (problem.bias && fuses(part)) return part;
  return std::nullopt;
}

Dims scratch_order(const Problem& problem) {
  const Operand& out = problem.out;
  const int rank = out.rank();
  const int contiguous = static_cast<int>(order_of(out.shape, out.strides)[rank - 1]);
  if (problem.kind == Kind::conv) {
    return contiguous == 1 ? channels_last_order(rank) : row_major_order(rank);
  }
  return contiguous == rank - 2 ? column_major_order(rank) : row_major_order(rank);
}

}  // namespace

bool unfuses_in_place(const Problem& problem, Fuses fuses) {
  return fused_part(problem, fuses).has_value();
}

Offer unfuse(const Problem& problem, const Planner& planner, Fuses fuses) {
  if (!problem.has_epilogue()) return refusal("there is no epilogue");
  Recipe recipe{problem, planner};
  const Refs all = recipe.operands();

  if (const auto fused = fused_part(problem, fuses)) {
    Refs first = all;
    Refs second{.a = all.out, .out = all.out};
    if (!fused->bias) std::swap(first.bias, second.bias);
    recipe.part(*fused, first);
    recipe.epilogue(second, {.activation = problem.formula.activation});
    return recipe.finish("unfuse");
  }

  Problem bare = problem;
  bare.formula = {};
  const Ref result =
      recipe.scratch(accumulator_of(all.out.dtype), all.out.shape, scratch_order(problem));
  recipe.part(bare, {.a = all.a, .b = all.b, .out = result});
  recipe.epilogue({.a = result, .bias = all.bias, .residual = all.residual, .out = all.out},
                  problem.formula);
  return or_tiled(recipe.finish("unfuse[scratch]"), problem, planner);
}

}  // namespace gemmet::detail

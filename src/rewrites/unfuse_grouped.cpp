#include "rewrites/unfuse_grouped.hpp"

#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"
#include "families/gated_activate.hpp"
#include "families/routing.hpp"
#include "rewrites/recipe.hpp"
#include "rewrites/split_grouped.hpp"

namespace gemmet::detail {
namespace {

using GroupedRecipe = Recipe<GroupedMatmulProblem>;
using GroupedRefs = Refs<GroupedMatmulProblem>;

Ref scratch_for_sums(GroupedRecipe& recipe, const GroupedMatmulProblem& problem) {
  return recipe.scratch(accumulator_of(problem.x.dtype), {problem.rows(), problem.out.size(1)},
                        row_major_order(2));
}

bool can_be_cut(const GroupedMatmulProblem& problem, double columns) {
  if (is_packed(problem)) return columns >= packed_tile;
  // Pieces must be as aligned as the whole, or another kernel, with other bits, might take them.
  constexpr std::int64_t aligned = 16;
  return !problem.batch_invariant || (columns >= aligned && problem.out.size(1) % aligned == 0);
}

/// Cuts the columns into pieces of whole tiles, which are at most `length`.
Offer split_packed_columns(const GroupedMatmulProblem& problem, const Planner& planner,
                           std::int64_t length) {
  const std::int64_t n = problem.out.size(1);
  const std::int64_t each = length / packed_tile * packed_tile;
  GroupedRecipe recipe{problem, planner};
  for (std::int64_t first = 0; first < n; first += each) {
    const std::int64_t count = std::min(each, n - first);
    GroupedMatmulProblem piece = problem;
    GroupedRefs operands = recipe.operands();
    for (Ref* columns : {&operands.out, &operands.bias, &operands.gate_bias, &operands.residual}) {
      *columns = columns->slice(1, first, count);
    }
    const auto cut = [&](Ref& weights, PackedFormat& format) {
      if (!weights) return;
      const std::int64_t skipped = first / packed_tile * format.tile_code_bytes();
      weights = weights.slice(1, skipped, weights.size(1) - skipped);
      format.tiles_before += first / packed_tile;
      format.tiles_after += format.tiles() - divide_up<std::int64_t>(first + count, packed_tile);
      format.n = count;
    };
    cut(operands.w, piece.packing.format);
    cut(operands.gate, piece.packing.gate_format);
    recipe.part(piece, operands);
  }
  return recipe.finish("split");
}

/// `whole()` if its `buffers` of sums fit half of the workspace, which leaves the rest to its
/// parts, and else pieces of the columns that do. Rows cannot be cut, as the ends are on the
/// device.
template <class Whole>
Offer whole_or_in_columns(const GroupedMatmulProblem& problem, const Planner& planner, int buffers,
                          const Whole& whole) {
  const double column_bytes = static_cast<double>(problem.rows()) * buffers *
                              static_cast<double>(bytes_of(accumulator_of(problem.x.dtype)));
  const double columns = static_cast<double>(problem.workspace_limit) / 2 / column_bytes;
  if (columns >= static_cast<double>(problem.out.size(1))) return whole();
  if (can_be_cut(problem, columns)) {
    const auto split = is_packed(problem) ? split_packed_columns : split_columns;
    Offer pieces = split(problem, planner, static_cast<std::int64_t>(columns));
    return pieces ? pieces : whole();
  }
  Offer uncut = whole();
  if (!uncut) uncut.refusal += ", and its columns cannot be cut: pass fewer rows at a time";
  return uncut;
}

}  // namespace

Offer combine_grouped(const GroupedMatmulProblem& problem, const Planner& planner) {
  if (!problem.combines()) return refusal("there is no put, row_weights or residual");
  return whole_or_in_columns(problem, planner, 1, [&] {
    GroupedRecipe recipe{problem, planner};
    const GroupedRefs given = recipe.operands();
    GroupedRefs product = given;
    product.put = product.row_weights = product.residual = {};
    product.out = scratch_for_sums(recipe, problem);
    recipe.part(problem, product);
    recipe.part(CombineProblem{},
                {product.out, given.ends, given.put, given.row_weights, given.residual, given.out});
    return recipe.finish("combine");
  });
}

Offer unfuse_grouped_gate(const GroupedMatmulProblem& problem, const Planner& planner) {
  if (!problem.gate) return refusal("there is no gate");
  if (problem.combines()) return refusal("put, row_weights and a residual come off first");
  return whole_or_in_columns(problem, planner, 2, [&] {
    GroupedRecipe recipe{problem, planner};
    const GroupedRefs given = recipe.operands();
    // Each product adds its own bias, which the pass could not, as it knows no groups. Past the
    // last end both are 0, and so is activation(0) * 0.
    const auto product_by = [&](const Ref& weights, const Ref& bias, const Ref& order,
                                const PackedFormat& format) {
      GroupedMatmulProblem product = problem;
      product.activation = Activation::identity();
      product.packing = {.format = format, .gate_format = {}};
      const Ref sums = scratch_for_sums(recipe, problem);
      recipe.part(product, {.x = given.x,
                            .w = weights,
                            .ends = given.ends,
                            .out = sums,
                            .bias = bias,
                            .take = given.take,
                            .order = order});
      return sums;
    };
    const Packing& packing = problem.packing;
    GatedActivateProblem pass;
    pass.activation = problem.activation;
    recipe.part(pass, {.x = product_by(given.w, given.bias, given.order, packing.format),
                       .gate = product_by(given.gate, given.gate_bias, given.gate_order,
                                          packing.gate_format),
                       .out = given.out});
    return recipe.finish("unfuse[gate]");
  });
}

}  // namespace gemmet::detail

#include "backends/cpu/norm/candidates.hpp"

#include "core/strides.hpp"
#include "rewrites/recipe.hpp"

namespace gemmet::detail::cpu {
namespace {

bool has_short_or_strided_rows(const SoftmaxProblem& problem, const DeviceTraits& /*device*/) {
  const Operand& x = problem.x;
  return x.rank() >= 2 && x.size(-2) >= 16 && (x.size(-1) < 8 || x.stride(-2) == 1);
}

/// A row is summed in segments along its last dimension, which depend on how its dimensions merged.
/// So a row that kept several is staged, after which they are one.
template <class P, auto Rows>
Offer whole_rows(const P& problem, const Planner& planner) {
  if (problem.row_rank == 1) return Rows(problem, planner);
  Recipe<P> recipe{problem, planner};
  const Refs<P> given = recipe.operands();
  Refs<P> staged = given;
  const Dims& shape = problem.out.shape;
  const Dims order = row_major_order(shape.size());
  const auto stage = [&](Ref& input, bool is_shared) {
    Dims own = shape;
    for (int dim = 0; is_shared && dim < shape.size() - problem.row_rank; ++dim) {
      if (input.stride(dim) == 0) own[dim] = 1;
    }
    if (input) input = recipe.stage(input.with(own, input.strides), own, order).repeated_to(shape);
  };
  stage(staged.x, false);
  stage(staged.scale, true);
  stage(staged.bias, true);
  staged.out = recipe.scratch(given.out.dtype, shape, order);
  if constexpr (requires { given.sum; }) {
    stage(staged.residual, false);
    if (given.sum) staged.sum = recipe.scratch(given.sum.dtype, shape, order);
  }
  recipe.part(problem, staged);
  if constexpr (requires { given.sum; }) {
    if (given.sum) recipe.copy(staged.sum, given.sum);
  }
  recipe.copy(staged.out, given.out);
  return recipe.finish("staged");
}

}  // namespace

void add_norm_candidates(CandidateTable& table) {
  table.add<SoftmaxProblem>({
      {"across_rows", has_short_or_strided_rows, softmax_across_rows},
      {"rows", always, softmax_rows},
  });
  table.add<RowNormProblem>({{"rows", always, norm_rows}});
  table.add<FusedNormProblem>({{"rows", always, fused_norm_rows}});
  table.add<BatchNormProblem>({{"dense", always, dense_batch_norm}, {"lines", always, batch_norm}},
                              Serves::both);
  // These take every row through a buffer, so that its strides change nothing.
  table.add<SoftmaxProblem>({{"rows", always, softmax_rows}}, Serves::invariant);
  table.add<RowNormProblem>({{"rows", always, whole_rows<RowNormProblem, norm_rows>}},
                            Serves::invariant);
  table.add<FusedNormProblem>({{"rows", always, whole_rows<FusedNormProblem, fused_norm_rows>}},
                              Serves::invariant);
}

}  // namespace gemmet::detail::cpu

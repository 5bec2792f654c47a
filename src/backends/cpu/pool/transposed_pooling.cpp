#include "backends/cpu/pool/candidates.hpp"
#include "core/strides.hpp"
#include "rewrites/recipe.hpp"

namespace gemmet::detail::cpu {

Offer pool_transposed(const PoolProblem& problem, const Planner& planner) {
  if (!problem.finds_places() || problem.x.size(1) == 1 ||
      (problem.x.stride(1) == 1 && problem.out.stride(1) == 1)) {
    return refusal("it has no indices or taps, or its channels are contiguous");
  }
  Recipe recipe{problem, planner};
  const Refs<PoolProblem> given = recipe.operands();
  const Refs<PoolProblem> staged = map_operands(given, [&](const Ref& image) {
    return image ? recipe.scratch(image.dtype, image.shape, channels_last_order(image.rank()))
                 : Ref{};
  });
  Offer pooling = pool_by_vectors(with_operands(problem, staged), planner);
  if (!pooling) return pooling;
  recipe.copy(given.x, staged.x);
  recipe.step<PoolProblem>(std::move(pooling.plan), staged);
  recipe.copy(staged.out, given.out);
  if (given.indices) recipe.copy(staged.indices, given.indices);
  if (given.taps) recipe.copy(staged.taps, given.taps);
  return recipe.finish("transposed");
}

}  // namespace gemmet::detail::cpu

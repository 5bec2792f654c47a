#pragma once

#include "backends/cpu/conv/microkernel.hpp"
#include "families/conv.hpp"
#include "rewrites/recipe.hpp"

namespace gemmet::detail::cpu {

/// The filters as matrices B: one for each group, or one for all groups that share vectors.
struct PackedFilters {
  PackedFilters(const ConvProblem& problem, Product product, std::int64_t lanes);

  /// Adds the copies that pack w: of its whole panels, and of the rest, padded to whole vectors.
  Ref pack(RecipeBase& recipe, const Ref& w, const Microkernels& kernels) const;

  bool is_dense;
  std::int64_t matrices;
  std::int64_t columns;
  std::int64_t depth;
  std::int64_t matrix_stride;
};

}  // namespace gemmet::detail::cpu

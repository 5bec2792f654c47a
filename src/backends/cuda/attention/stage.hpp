#pragma once

#include "backends/cuda/attention/candidates.hpp"
#include "rewrites/recipe.hpp"

namespace gemmet::detail::cuda {

/// The input itself if it has vector rows, and else a copy that is padded with zeros to have them.
Ref staged_input(RecipeBase& recipe, const Ref& input);

}  // namespace gemmet::detail::cuda

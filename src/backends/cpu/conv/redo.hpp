#pragma once

// Checks that follow a oneDNN convolution, and run it again in f32 on the rare data that its
// kernels get wrong.

#include "families/conv.hpp"
#include "rewrites/recipe.hpp"

namespace gemmet::detail::cpu {

struct RedoConditions {
  /// The position of the operand in which a NaN or an infinity calls for it.
  std::optional<std::size_t> if_not_finite;
  /// Whether bf16 values so small that the kernel may flush something to 0 do.
  bool if_flushed;
};

/// Adds the steps that check `operands`, which are dense, and that run `exact` on them if need be.
void add_redo(Recipe<ConvProblem>& recipe, Refs<ConvProblem> operands,
              const RedoConditions& conditions, PlanPtr exact);

}  // namespace gemmet::detail::cpu

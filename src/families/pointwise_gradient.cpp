#include "families/pointwise_gradient.hpp"

#include "plan/merge_dimensions.hpp"

namespace gemmet::detail {

void PointwiseGradientProblem::simplify() {
  // A sum's dimensions are left to the reduction that it becomes.
  if (!sums()) merge_all_dimensions(lockstep_of(*this));
}

}  // namespace gemmet::detail

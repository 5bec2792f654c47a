#include "families/pointwise_gradient.hpp"

#include "core/strides.hpp"
#include "plan/merge_dimensions.hpp"

namespace gemmet::detail {

void PointwiseGradientProblem::simplify() {
  if (!sums()) return merge_all_dimensions(lockstep_of(*this));
  // Dimensions follow dout's order in memory. Neighbours merge if both are summed or both are kept.
  permute(*this, order_of(dout.shape, (terms ? terms : dout).strides));
  const Lockstep all = lockstep_of(*this);
  for (int dim = dout.rank() - 1; dim > 0; --dim) {
    const bool has_one = dout.size(dim - 1) == 1 || dout.size(dim) == 1;
    const bool are_alike = (dx.size(dim - 1) == 1) == (dx.size(dim) == 1);
    const auto merges = [dim](const Operand* one) { return can_merge(*one, dim - 1, dim); };
    if (!has_one && !(are_alike && std::ranges::all_of(all, merges))) continue;
    for (Operand* operand : all) merge(*operand, dim - 1, dim);
  }
}

}  // namespace gemmet::detail

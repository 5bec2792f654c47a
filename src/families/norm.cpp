#include "families/norm.hpp"

#include <algorithm>

namespace gemmet::detail {

int merge_norm_rows(Problem& problem, int row_rank) {
  const Lockstep all = lockstep_of(problem);
  if (!problem.batch_invariant) return merge_rows(all, row_rank);
  const int first = merge_leading_dimensions(all, all.front()->rank() - row_rank);
  for (int inner = first + row_rank - 1; inner > first; --inner) {
    const auto allows = [&](const Operand* one) { return can_merge(*one, inner - 1, inner); };
    if (!std::ranges::all_of(all, allows)) continue;
    for (Operand* operand : all) merge(*operand, inner - 1, inner);
    --row_rank;
  }
  return row_rank;
}

bool is_fused_norm(const RowNormProblem& problem) {
  bool is_mixed = problem.out.dtype != problem.x.dtype;
  for_each_operand(problem, [&](const Operand& operand) {
    is_mixed |= problem.x.dtype == DType::f32 && operand.dtype != DType::f32;
  });
  return is_mixed || problem.residual || problem.sum;
}

}  // namespace gemmet::detail

#include "backends/cpu/grouped_gradients/candidates.hpp"

#include "rewrites/grouped_gradient.hpp"

namespace gemmet::detail::cpu {

void add_grouped_gradient_candidates(CandidateTable& table) {
  table.add<GroupedBackwardProblem>({{"compose", always, compose_grouped_gradients}});
  table.add<GroupedRowsProblem>({{"rows", always, differentiate_grouped_rows}});
  table.add<GroupedOuterProblem>(
      {{"tiles", always, grouped_outer_by_tiles}, {"rows", always, grouped_outer_by_rows}});
}

}  // namespace gemmet::detail::cpu

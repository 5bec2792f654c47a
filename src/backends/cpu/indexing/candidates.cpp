#include "backends/cpu/indexing/candidates.hpp"

namespace gemmet::detail::cpu {

void add_indexing_candidates(CandidateTable& table) {
  table.add<IndexingProblem>(is_operation<Indexing::scatter_add>,
                             {{"in_order", always, in_order},
                              {"dense", dense_sums_pay, dense_sums},
                              {"sorted", always, sorted_sums}});
  // Each dtype has one of these, and both add in the indices' order.
  table.add<IndexingProblem>(is_operation<Indexing::scatter_add>,
                             {{"in_order", always, in_order}, {"dense", always, dense_sums}},
                             Serves::invariant);
  table.add<IndexingProblem>({{"in_order", always, in_order}}, Serves::both);
}

}  // namespace gemmet::detail::cpu

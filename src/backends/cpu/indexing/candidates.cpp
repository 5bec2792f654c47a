#include "backends/cpu/indexing/candidates.hpp"

namespace gemmet::detail::cpu {

void add_indexing_candidates(CandidateTable& table) {
  table.add<IndexingProblem>(is_operation<Indexing::scatter_add>,
                             {{"in_order", always, in_order},
                              {"dense", dense_sums_pay, dense_sums},
                              {"sorted", always, sorted_sums}});
  table.add<IndexingProblem>({{"in_order", always, in_order}});
}

}  // namespace gemmet::detail::cpu

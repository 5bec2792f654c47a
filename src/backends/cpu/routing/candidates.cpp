#include "backends/cpu/routing/candidates.hpp"

namespace gemmet::detail::cpu {

void add_routing_candidates(CandidateTable& table) {
  table.add<RouteProblem>({{"counting_sort", always, route_by_counting}}, Serves::both);
  table.add<CombineProblem>({{"lists", always, combine_by_lists}}, Serves::both);
}

}  // namespace gemmet::detail::cpu

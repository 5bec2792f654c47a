#include "backends/cpu/elementwise/candidates.hpp"

namespace gemmet::detail::cpu {

void add_elementwise_candidates(CandidateTable& table) {
  table.add<CopyProblem>({
      {"transposing", always, transposing_copy},
      {"elementwise", always, strided_copy},
  });
  table.add<FillProblem>({{"elementwise", always, strided_fill}});
  table.add<EpilogueProblem>({
      {"contiguous", always, contiguous_epilogue},
      {"elementwise", always, strided_epilogue},
  });
  table.add<ActivateProblem>({
      {"contiguous", always, contiguous_activation},
      {"elementwise", always, strided_activation},
  });
}

}  // namespace gemmet::detail::cpu

#include "backends/rocm/elementwise/candidates.hpp"

namespace gemmet::detail::rocm {
namespace {

bool is_contiguous(const CopyProblem& problem, const DeviceTraits& /*device*/) {
  return problem.out.rank() == 1 && problem.x.strides == problem.out.strides &&
         std::abs(problem.out.stride(0)) <= 1;
}

}  // namespace

void add_elementwise_candidates(CandidateTable& table) {
  table.add<CopyProblem>(
      {
          {"lines", is_contiguous, copy_by_hip},
          {"rocblas", always, copy_by_rocblas},
          {"doubling", always, copy_by_doubling},
          {"conjugating", always, conjugating_copy},
      },
      Serves::both);
  table.add<FillProblem>({{"copying", always, fill_by_copying}}, Serves::both);
  table.add<EpilogueProblem>({{"passes", always, epilogue_by_passes}});
}

}  // namespace gemmet::detail::rocm

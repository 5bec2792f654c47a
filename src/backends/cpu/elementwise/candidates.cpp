#include "backends/cpu/elementwise/candidates.hpp"

#include "core/dtypes.hpp"

namespace gemmet::detail::cpu {
namespace {

/// The compiler may fuse a complex product's terms one way in vectors, and another way in a tail.
template <class P>
bool is_served(const P& problem) {
  return !problem.batch_invariant || !is_complex(problem.out.dtype);
}

}  // namespace

void add_elementwise_candidates(CandidateTable& table) {
  table.add<CopyProblem>(
      {{"transposing", always, transposing_copy}, {"elementwise", always, strided_copy}},
      Serves::both);
  table.add<FillProblem>({{"elementwise", always, strided_fill}}, Serves::both);
  table.add<EpilogueProblem>(
      is_served,
      {{"contiguous", always, contiguous_epilogue}, {"elementwise", always, strided_epilogue}},
      Serves::both);
  table.add<ActivateProblem>(
      is_served,
      {{"contiguous", always, contiguous_activation}, {"elementwise", always, strided_activation}},
      Serves::both);
}

}  // namespace gemmet::detail::cpu

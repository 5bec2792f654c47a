#include "backends/cuda/conv/gradients/candidates.hpp"

#include "backends/cuda/common/naive_transpose.hpp"
#include "backends/cuda/conv/gradients/direct_candidate.hpp"

namespace gemmet::detail::cuda {

void add_conv_gradient_candidates(CandidateTable& table) {
  table.add<ConvTransposeProblem>({
      {"loops", fallback, naive_transpose},
  });
  table.add<FilterGradientProblem>({
      {"direct", fallback, direct_filter_gradient},
  });
}

}  // namespace gemmet::detail::cuda

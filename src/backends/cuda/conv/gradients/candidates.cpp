#include "backends/cuda/conv/gradients/candidates.hpp"

namespace gemmet::detail::cuda {

void add_conv_gradient_candidates(CandidateTable& table) {
  table.add<ConvTransposeProblem>({});
  table.add<FilterGradientProblem>({});
}

}  // namespace gemmet::detail::cuda

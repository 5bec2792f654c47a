// Stands in for cudnn_frontend_plan.cpp in a build with no cudnn-frontend.

#include "backends/cuda/attention/backward/candidates.hpp"
#include "backends/cuda/attention/candidates.hpp"

namespace gemmet::detail::cuda {

Offer cudnn_attention(const AttentionProblem& /*problem*/, const Planner& /*planner*/) {
  return refusal("gemmet was built without cudnn-frontend's headers");
}

Offer cudnn_backward(const AttentionBackwardProblem& problem, const Planner& planner) {
  return cudnn_attention(problem.forward(), planner);
}

}  // namespace gemmet::detail::cuda

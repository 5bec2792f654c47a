// Stands in for the plans on cuDNN in a build with no cuDNN headers.

#include "backends/cuda/conv/candidates.hpp"
#include "backends/cuda/conv/gradients/cudnn_gradients.hpp"

namespace gemmet::detail::cuda {

vendor::LibraryStatus cudnn_status() {
  return {.name = "cudnn", .reason = "gemmet was built without cuDNN's headers"};
}

std::vector<std::string> cudnn_variants(const ConvProblem& /*problem*/,
                                        const Planner& /*planner*/) {
  return {};
}
std::vector<std::string> cudnn_compiled_variants(const ConvProblem& /*problem*/,
                                                 const Planner& /*planner*/) {
  return {};
}

bool cudnn_engine_predates_hopper(const Plan& /*plan*/) { return false; }
bool cudnn_fuses(const ConvProblem& /*problem*/) { return false; }

Offer cudnn_conv(const ConvProblem& /*problem*/, const Planner& /*planner*/) {
  return refusal(cudnn_status().reason);
}

Offer cudnn_few_channels(const ConvProblem& problem, const Planner& planner) {
  return cudnn_conv(problem, planner);
}

Offer cudnn_compiled_conv(const ConvProblem& problem, const Planner& planner) {
  return cudnn_conv(problem, planner);
}

template <class P>
Offer cudnn_gradient(const P& /*problem*/, const Planner& /*planner*/) {
  return refusal(cudnn_status().reason);
}

template <class P>
std::vector<std::string> cudnn_gradient_variants(const P& /*problem*/, const Planner& /*planner*/) {
  return {};
}

template Offer cudnn_gradient(const ConvTransposeProblem&, const Planner&);
template Offer cudnn_gradient(const FilterGradientProblem&, const Planner&);
template std::vector<std::string> cudnn_gradient_variants(const ConvTransposeProblem&,
                                                          const Planner&);
template std::vector<std::string> cudnn_gradient_variants(const FilterGradientProblem&,
                                                          const Planner&);

}  // namespace gemmet::detail::cuda

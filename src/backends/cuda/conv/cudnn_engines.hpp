#pragma once

// Plans on the engines of cuDNN's graph API, for a convolution in any direction.

#include <functional>
#include <gemmet/vendor/cudnn_graph.hpp>

#include "families/conv.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::cuda {

struct CudnnTask {
  const Problem& problem;
  /// The problem itself, or the convolution whose gradient it is.
  const ConvProblem& forward;
  /// Adds the operations. An operand's UID is `cudnn_uid` of its position. It is empty if cuDNN
  /// does not take the problem.
  std::function<void(vendor::cudnn::Graph&)> build;
  /// Whether to take only the engines that compile a kernel, or only the others.
  bool is_compiled = false;
};

constexpr std::int64_t cudnn_uid(std::size_t position) {
  return static_cast<std::int64_t>(position) + 1;
}

/// The first engine that keeps gemmet's numerical rules, or the variant that is named: an engine's
/// index, and the rank of this configuration of it in cuDNN's heuristics, as in "56.2".
Offer plan_on_cudnn(const CudnnTask& task, const Planner& planner, std::string_view variant);
/// All but the first.
std::vector<std::string> cudnn_variants_of(const CudnnTask& task, const Planner& planner);
/// Of a plan from `plan_on_cudnn`.
std::int64_t cudnn_engine_of(const Plan& plan);

}  // namespace gemmet::detail::cuda

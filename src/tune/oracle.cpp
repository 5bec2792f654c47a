// The one list of tunable families.

#include "tune/oracle.hpp"

#include <fmt/core.h>

#include <stdexcept>

#include "tune/attention_backward_oracle.hpp"
#include "tune/attention_oracle.hpp"
#include "tune/conv_gradient_oracles.hpp"
#include "tune/conv_oracle.hpp"
#include "tune/fused_matmul_oracle.hpp"
#include "tune/grouped_oracle.hpp"
#include "tune/matmul_oracle.hpp"
#include "tune/packed_matmul_oracle.hpp"

namespace gemmet::detail {
namespace {

template <class SomeOracle, class P>
std::unique_ptr<Oracle> make(const P& problem, Device device) {
  return std::make_unique<SomeOracle>(problem, device);
}

}  // namespace

std::unique_ptr<Oracle> oracle_for(const Problem& problem, Device device) {
  if (const auto* own = problem.as<MatmulProblem>()) return make<MatmulOracle>(*own, device);
  if (const auto* own = problem.as<ConvProblem>()) return make<ConvOracle>(*own, device);
  if (const auto* own = problem.as<ConvTransposeProblem>()) {
    return make<ConvTransposeOracle>(*own, device);
  }
  if (const auto* own = problem.as<FilterGradientProblem>()) {
    return make<FilterGradientOracle>(*own, device);
  }
  if (const auto* own = problem.as<PackedMatmulProblem>()) {
    return make<PackedMatmulOracle>(*own, device);
  }
  if (const auto* own = problem.as<FusedMatmulProblem>()) {
    return make<FusedMatmulOracle>(*own, device);
  }
  if (const auto* own = problem.as<AttentionProblem>()) return make<AttentionOracle>(*own, device);
  if (const auto* own = problem.as<AttentionBackwardProblem>()) {
    return make<AttentionBackwardOracle>(*own, device);
  }
  if (const auto* own = problem.as<GroupedMatmulProblem>()) {
    return make<GroupedOracle>(*own, device);
  }
  throw std::logic_error(fmt::format("the tuner has no oracle for {}", problem.name()));
}

}  // namespace gemmet::detail

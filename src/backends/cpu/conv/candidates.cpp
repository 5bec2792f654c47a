#include "backends/cpu/conv/candidates.hpp"

#include "backends/cpu/common/naive.hpp"
#include "rewrites/conv_as_matmul.hpp"
#include "vendor/onednn.hpp"

namespace gemmet::detail::cpu {
namespace {

bool suits_onednn(const ConvProblem& problem, const DeviceTraits& /*device*/) {
  return problem.x.dtype != DType::f64 && vendor::onednn::is_present();
}

bool suits_matmul(const ConvProblem& problem, const DeviceTraits& /*device*/) {
  return is_pointwise(problem) && problem.groups == 1;
}

/// With so few filters in a group, im2col costs more than the GEMM.
bool has_narrow_groups(const ConvProblem& problem, const DeviceTraits& /*device*/) {
  return problem.w.size(0) / problem.groups <= 2;
}

}  // namespace

void add_conv_candidates(CandidateTable& table) {
  table.add<ConvProblem>({
      {"onednn", suits_onednn, onednn_conv},
      {"unfuse", suits_onednn, onednn_conv_unfused},
      {"as_matmul", suits_matmul, conv_as_matmul},
      {"loops", has_narrow_groups, naive, nullptr, naive_seconds},
      {"tiles", always, tiled_conv},
  });
}

}  // namespace gemmet::detail::cpu

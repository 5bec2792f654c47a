#include "backends/common/errata.hpp"
#include "backends/cuda/conv/grouped/candidates.hpp"
#include "core/dtypes.hpp"

namespace gemmet::detail::cuda {

bool has_thin_groups(const ConvProblem& problem) {
  return problem.groups > 1 && problem.w.size(1) < least_unpacked_channels;
}

bool grouped_conv_pays(const ConvProblem& problem, const DeviceTraits& /*device*/) {
  return has_thin_groups(problem) && problem.w.size(1) > 1;
}

bool direct_conv_pays(const ConvProblem& problem, const DeviceTraits& /*device*/) {
  if (!is_16_bit_float(problem.x.dtype) || !has_thin_groups(problem)) return false;
  return problem.w.size(1) > 1 || problem.bias || problem.residual ||
         problem.epilogue.has_scalars() || problem.out.dtype != problem.x.dtype;
}

}  // namespace gemmet::detail::cuda

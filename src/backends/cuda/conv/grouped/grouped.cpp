#include <limits>

#include "backends/cuda/common/candidates.hpp"
#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/common/shared_memory.hpp"
#include "backends/cuda/common/variants.hpp"
#include "backends/cuda/conv/geometry.hpp"
#include "backends/cuda/conv/grouped/accesses.hpp"
#include "backends/cuda/conv/grouped/candidates.hpp"
#include "backends/cuda/conv/grouped/tiling.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::grouped::Tiled;

bool is_for_grouped_kernel(const ConvProblem& problem) {
  constexpr std::int64_t most_channels = 256;
  constexpr std::int64_t most_ungrouped_channels = 64;
  return problem.out.rank() == 4 && problem.out.dtype == problem.x.dtype &&
         (uses_tensor_cores(problem.x.dtype, problem.precision) ||
          (problem.x.dtype == DType::f32 && problem.groups > 1)) &&
         conv_fits_32_bits(problem) &&
         problem.w.size(1) <= (problem.groups > 1 ? most_channels : most_ungrouped_channels);
}

std::vector<Tiled> grouped_tilings(const ConvProblem& problem, const DeviceTraits& device) {
  if (!is_for_grouped_kernel(problem)) return {};
  return tilings_of(with_grouped_accesses(problem),
                    {device.multiprocessors, kernels::opt_in_shared_bytes()});
}

}  // namespace

Offer grouped_conv(const ConvProblem& problem, const Planner& planner) {
  const std::vector<Tiled> all = grouped_tilings(problem, planner.backend().traits());
  if (all.empty()) {
    return refusal(
        "it is no 2-D convolution, grouped or for tensor cores, whose groups fit shared memory");
  }
  const Tiled* const chosen = chosen_tiling(all, planner);
  if (chosen == nullptr) return refusal("there is no such tiling");
  kernels::grouped::Params params = chosen->params;
  params.epilogue = kernel_epilogue(problem);
  return offer_kernel<ConvProblem>(
      "grouped:" + chosen->name(),
      kernels::grouped::launcher(problem.x.dtype, params.conv.is_strict,
                                 chosen->tiling.warp_pixels),
      params, bind_conv, planner);
}

double grouped_conv_seconds(const ConvProblem& problem, const DeviceTraits& device) {
  const std::vector<Tiled> all = grouped_tilings(problem, device);
  return all.empty() ? std::numeric_limits<double>::infinity() : all.front().seconds;
}

std::vector<std::string> grouped_variants(const ConvProblem& problem, const Planner& planner) {
  constexpr std::size_t most_tried = 8;
  return other_tilings(grouped_tilings(problem, planner.backend().traits()), most_tried);
}

}  // namespace gemmet::detail::cuda

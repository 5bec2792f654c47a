#include <limits>

#include "backends/cuda/common/candidates.hpp"
#include "backends/cuda/common/kernel_plan.hpp"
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
         uses_tensor_cores(problem.x.dtype, problem.precision) && conv_fits_32_bits(problem) &&
         problem.w.size(1) <= (problem.groups > 1 ? most_channels : most_ungrouped_channels);
}

std::vector<Tiled> grouped_tilings(const ConvProblem& problem, const DeviceTraits& device) {
  if (!is_for_grouped_kernel(problem)) return {};
  return tilings_of(with_grouped_accesses(problem),
                    {device.multiprocessors, kernels::grouped::most_shared_bytes()});
}

}  // namespace

Offer grouped_conv(const ConvProblem& problem, const Planner& planner) {
  const std::vector<Tiled> all = grouped_tilings(problem, planner.backend().traits());
  if (all.empty()) {
    return refusal("it is no 2-D convolution for tensor cores whose groups fit shared memory");
  }
  const auto chosen = std::ranges::find_if(all, [&](const Tiled& tiled) {
    return planner.variant().empty() || planner.variant() == tiled.tiling.name();
  });
  if (chosen == all.end()) return refusal("there is no such tiling");
  kernels::grouped::Params params = chosen->params;
  params.epilogue = kernel_epilogue(problem);
  return offer_kernel<ConvProblem>(
      "grouped:" + chosen->tiling.name(),
      kernels::grouped::launcher(problem.x.dtype, chosen->tiling.warp_pixels), params, bind_conv,
      planner);
}

double grouped_conv_seconds(const ConvProblem& problem, const DeviceTraits& device) {
  const std::vector<Tiled> all = grouped_tilings(problem, device);
  return all.empty() ? std::numeric_limits<double>::infinity() : all.front().seconds;
}

std::vector<std::string> grouped_variants(const ConvProblem& problem, const Planner& planner) {
  constexpr std::size_t most_tried = 8;
  const std::vector<Tiled> all = grouped_tilings(problem, planner.backend().traits());
  std::vector<std::string> names;
  for (std::size_t i = 1; i < std::min(all.size(), most_tried); ++i) {
    names.push_back(all[i].tiling.name());
  }
  return names;
}

}  // namespace gemmet::detail::cuda

#include "backends/cuda/gemm/streamed/tiling.hpp"

#include <fmt/core.h>

#include "backends/cuda/gemm/streamed/layout.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::streamed::Params;

/// Roughly a block's time, in units of a step's share of DRAM.
double cost_of(const Params& params, const DeviceTraits& device) {
  const int blocks = params.clusters << params.splits_log;
  const int turns =
      divide_up(params.tiles, params.clusters) * divide_up(blocks, device.multiprocessors);
  const double lines = static_cast<double>(params.tile_outputs.value) * (params.is_gated ? 2 : 1);
  const double rows = params.norm.is_present ? 0 : params.rows;
  const double step = (lines + (0.3 * rows)) / params.tile_lines();
  return (turns * ((params.tile_steps * std::max(step, 0.7)) + 0.3)) +
         (params.splits_log > 0 ? 0.7 : 0) + (0.01 * std::abs(params.stages - 4));
}

}  // namespace

std::string StreamedTiling::name() const {
  return fmt::format("w{}b{}s{}", 1 << params.k_warps_log, 1 << params.splits_log, params.stages);
}

std::vector<StreamedTiling> streamed_tilings(const Params& layer, const DeviceTraits& device,
                                             int most_bytes) {
  std::vector<StreamedTiling> all;
  Params params = layer;
  params.prefetch = {.ahead = 7, .lead = 3, .interval = 1200};
  for (params.splits_log = 0; 1 << params.splits_log <= device.most_cluster_blocks;
       ++params.splits_log) {
    for (params.k_warps_log = 0; params.k_warps_log <= kernels::streamed::warps_log;
         ++params.k_warps_log) {
      // Over half of the warps have some of k.
      if (params.step_k() << params.splits_log >= 2 * std::max(params.k, kernels::streamed::warp_k))
        break;
      for (const int stages : {3, 4, 6}) {
        params.stages = stages;
        lay_out(params, device.multiprocessors);
        if (params.shared_bytes <= most_bytes) all.push_back({params});
      }
    }
  }
  std::ranges::stable_sort(all, {},
                           [&](const StreamedTiling& one) { return cost_of(one.params, device); });
  return all;
}

}  // namespace gemmet::detail::cuda

#include "backends/cuda/gemm/hopper/streamed/tiling.hpp"

#include <fmt/core.h>

#include <array>

#include "backends/cuda/common/shared_memory.hpp"
#include "backends/cuda/gemm/hopper/streamed/layout.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::streamed::chunk_bytes;
using kernels::streamed::chunk_k;
using kernels::streamed::Params;

constexpr int shallow_ring_bytes = 68 * 1024;
constexpr int deep_ring_bytes = 168 * 1024;

int weight_bytes_of_step(const Params& params) {
  return ((params.is_gated ? 2 : 1) * params.tile_outputs() * chunk_bytes)
         << params.step_chunks_log;
}

/// What DRAM takes for one step of every resident block.
double dram_seconds_of_step(const Params& params, const DeviceTraits& device) {
  const int resident = std::min(params.clusters << params.splits_log, device.multiprocessors);
  return static_cast<double>(weight_bytes_of_step(params)) * resident / device.bytes_per_second;
}

/// Only good enough to rank the tilings. A step is bound by DRAM, by the SM's port to L2, which
/// also carries the rows, or by the consumers' reads of shared memory.
double seconds_of(const Params& params, const DeviceTraits& device) {
  const int turns = params.splits_log > 0
                        ? divide_up(params.tiles << params.splits_log, device.multiprocessors)
                        : divide_up(params.tiles, params.clusters);
  // DRAM's pages are used less well by short runs of each line.
  constexpr std::array slowness{1.06, 1.005, 1.0, 1.0};
  const double dram = dram_seconds_of_step(params, device) * slowness.at(params.step_chunks_log);
  const int warp_chunks = 1 << (params.step_chunks_log - params.k_warps_log);
  const double multiplying =
      params.is_in_order ? 8e-8 + (2e-9 * params.rows) : 1e-7 + (8e-9 * params.rows);
  const double step = std::max({dram, params.shared.step_bytes / 62e9, warp_chunks * multiplying});
  const double epilogue = 1e-7 + (5e-9 * params.rows) + (6e-7 * params.splits_log);
  return turns * ((params.tile_steps * (step + 1e-7)) + epilogue);
}

kernels::streamed::Prefetch prefetch_for(const Params& params, const DeviceTraits& device) {
  constexpr double cycles_per_second = 1.9e9;
  // The traits have a rate that any kernel reaches, and this one's reads go faster.
  const double seconds = 0.8 * dram_seconds_of_step(params, device);
  // A third of L2, as a line may be held in both of its partitions.
  const auto share = static_cast<int>(device.cache_bytes / 3) / device.multiprocessors;
  return {.ahead = share / weight_bytes_of_step(params),
          .lead = 4,
          .interval = static_cast<int>(seconds * cycles_per_second)};
}

/// Adds the two depths of its pipeline, for about so many `blocks`.
void add_tilings(std::vector<StreamedTiling>& all, Params params, int blocks,
                 const DeviceTraits& device) {
  // Blocks that launch early can land two or three to an SM, whose port to L2 then holds up the
  // kernel. Only a small product gains more from starting beside the kernels before it.
  const double bytes = (params.is_gated ? 4.0 : 2.0) * params.outputs * params.k;
  const bool is_best_alone = params.rows > 8 || bytes > 80e3 * device.multiprocessors;
  share_out(params, blocks);
  params.prefetch = prefetch_for(params, device);
  for (const bool is_alone : {is_best_alone, !is_best_alone}) {
    params.shared = shared_layout(params, is_alone ? deep_ring_bytes : shallow_ring_bytes);
    if (is_alone) {
      params.shared.bytes = std::max(params.shared.bytes, kernels::hopper_sm_shared_bytes / 2);
    }
    if (params.shared.bytes > kernels::streamed::most_shared_bytes) continue;
    all.push_back({params, is_alone});
  }
}

std::vector<StreamedTiling> split_tilings(Params params, const DeviceTraits& device) {
  std::vector<StreamedTiling> all;
  for (params.splits_log = 0; 1 << params.splits_log <= device.most_cluster_blocks;
       ++params.splits_log) {
    for (params.k_warps_log = 0; params.k_warps_log <= kernels::streamed::warps_log;
         ++params.k_warps_log) {
      // Over half of the warps have some of k.
      if (chunk_k << (params.k_warps_log + params.splits_log) >= 2 * params.k) break;
      params.step_chunks_log = params.k_warps_log;
      // Larger clusters leave some SMs of each GPC over.
      add_tilings(all, params, device.multiprocessors * (params.splits_log > 1 ? 10 : 11) / 11,
                  device);
    }
  }
  return all;
}

std::vector<StreamedTiling> in_order_tilings(Params params, const DeviceTraits& device) {
  std::vector<StreamedTiling> all;
  for (params.step_chunks_log = 1; params.step_chunks_log <= 3; ++params.step_chunks_log) {
    add_tilings(all, params, device.multiprocessors, device);
  }
  return all;
}

}  // namespace

std::string StreamedTiling::name() const {
  const char* const depth = is_alone ? "a" : "";
  if (params.is_in_order) return fmt::format("c{}{}", 1 << params.step_chunks_log, depth);
  return fmt::format("w{}b{}{}", 1 << params.k_warps_log, 1 << params.splits_log, depth);
}

std::vector<StreamedTiling> streamed_tilings(const Params& layer, const DeviceTraits& device) {
  std::vector<StreamedTiling> all =
      (layer.is_in_order ? in_order_tilings : split_tilings)(layer, device);
  std::ranges::stable_sort(
      all, {}, [&](const StreamedTiling& one) { return seconds_of(one.params, device); });
  return all;
}

}  // namespace gemmet::detail::cuda

#include "backends/cuda/attention/hopper/tiling.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "core/integers.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::hopper_attention::kernel_shapes;
using kernels::hopper_attention::tile_rows;

/// Without a band all jobs are equally long, and a stream's run best side by side.
int section_streams(const AttentionProblem& problem, const DeviceTraits& device) {
  if (!problem.is_banded()) return 1;
  const std::int64_t streams = problem.key_heads() * (problem.query_starts ? 1 : problem.q.size(0));
  const std::int64_t stream_bytes =
      2 * problem.keys() * (problem.head_size() + problem.value_size());
  const std::int64_t fitting =
      std::max<std::int64_t>(static_cast<std::int64_t>(device.cache_bytes) / 3 / stream_bytes, 1);
  return static_cast<int>(divide_up(streams, divide_up(streams, fitting)));
}

}  // namespace

std::string HopperAttentionTiling::name() const {
  return fmt::format("t{}{}", policy.tiles_per_job, policy.ping_pongs ? "p" : "");
}

std::vector<HopperAttentionTiling> hopper_attention_tilings(const AttentionProblem& problem,
                                                            const DeviceTraits& device) {
  HopperAttentionTiling tiling;
  while (kernel_shapes[tiling.shape].head_size <
         std::max(problem.head_size(), problem.value_size())) {
    ++tiling.shape;
  }
  const std::int64_t tiles =
      divide_up<std::int64_t>(problem.queries(), tile_rows) * problem.group();
  const std::int64_t jobs = divide_up<std::int64_t>(tiles, kernel_shapes[tiling.shape].warpgroups);
  tiling.policy.tiles_per_job = static_cast<int>(divide_up(tiles, jobs));
  tiling.policy.section_streams = section_streams(problem, device);
  tiling.policy.ping_pongs =
      problem.keys() > 256 && tiling.policy.tiles_per_job == kernel_shapes[tiling.shape].warpgroups;
  tiling.draws_jobs =
      jobs * problem.key_heads() * problem.q.size(0) > 3 * std::int64_t{device.multiprocessors} ||
      problem.keys() > 512 || problem.lengths || problem.query_starts || problem.key_starts;
  std::vector tilings{tiling, tiling};
  tilings[1].policy.ping_pongs = !tiling.policy.ping_pongs;
  return tilings;
}

}  // namespace gemmet::detail::cuda

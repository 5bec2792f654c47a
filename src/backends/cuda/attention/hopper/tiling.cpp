#include "backends/cuda/attention/hopper/tiling.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "backends/cuda/attention/rules.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::hopper_attention::kernel_shapes;
using kernels::hopper_attention::KernelShape;
using kernels::hopper_attention::Policy;
using kernels::hopper_attention::tile_rows;

/// A problem's sizes, if sequences are as long as they can be and packed ones equal.
struct Workload {
  explicit Workload(const AttentionProblem& problem)
      : sequences(static_cast<double>(std::max<std::int64_t>(problem.sequences(), 1))),
        streams(sequences * static_cast<double>(problem.key_heads())),
        group(static_cast<double>(problem.group())),
        queries(static_cast<double>(problem.queries()) / (problem.query_starts ? sequences : 1)),
        stream_tiles(std::ceil(queries / tile_rows) * group),
        keys(static_cast<double>(problem.keys()) / (problem.key_starts ? sequences : 1)),
        mean_keys(mean_kept_keys(problem)),
        is_banded(problem.is_banded()) {}

  double sequences;
  double streams;
  double group;
  double queries;
  double stream_tiles;
  double keys;
  double mean_keys;
  bool is_banded;
};

/// Where equal jobs leave half the SMs or more idle in their last round, that round's are cut up.
void cut_tail(const AttentionProblem& problem, const Workload& work, int multiprocessors,
              Policy& policy) {
  if (problem.is_banded() || problem.query_starts || problem.key_starts || problem.lengths) return;
  const auto jobs =
      static_cast<std::int64_t>(work.streams * std::ceil(work.stream_tiles / policy.tiles_per_job));
  const auto tail = static_cast<int>(jobs % multiprocessors);
  if (jobs < multiprocessors || tail == 0) return;
  policy.tail_tiles = divide_up(policy.tiles_per_job, multiprocessors / tail);
  policy.tail_jobs = policy.tail_tiles < policy.tiles_per_job ? tail : 0;
}

double microseconds_for(const Workload& work, const KernelShape& shape, const Policy& policy,
                        int multiprocessors) {
  const int tiles_per_job = policy.tiles_per_job;
  const double stream_jobs = std::ceil(work.stream_tiles / tiles_per_job);
  const double rounds = work.streams * stream_jobs / multiprocessors;
  // Warpgroups that have no tile in a job make up only in part with the next.
  const double idling = 1 + ((static_cast<double>(shape.warpgroups) / tiles_per_job - 1) / 3);
  const auto tile_time = [&](double blocks) {
    return (blocks * shape.block_microseconds * idling) + shape.tile_microseconds;
  };
  const double tiles = work.stream_tiles / stream_jobs;
  const double longest = tile_time(std::ceil(work.keys / shape.block_keys));
  if (!work.is_banded) {
    // By the same measure of idling.
    const int tail_tiles = policy.tail_jobs > 0 ? policy.tail_tiles : tiles_per_job;
    const double last_round =
        ((2.0 * tail_tiles) + shape.warpgroups) / ((2 * tiles_per_job) + shape.warpgroups);
    return (std::ceil(rounds) - 1 + last_round) * tiles * longest;
  }
  // A job spans the keys of all its rows, and a band's edges cut blocks.
  const double span = work.mean_keys + (tile_rows / 2.0 * std::max(tiles / work.group, 1.0));
  const double blocks = (span / shape.block_keys) + (shape.block_keys % tile_rows == 0 ? 0.5 : 1);
  return tiles * std::max(rounds * tile_time(blocks), std::min(longest, tile_time(2 * blocks)));
}

/// Without a band all jobs are equally long, and a stream's run best side by side.
int section_streams(const AttentionProblem& problem, const DeviceTraits& device) {
  if (!problem.is_banded()) return 1;
  const std::int64_t streams = problem.key_heads() * problem.q.size(0);
  const std::int64_t stream_bytes =
      2 * problem.keys() * (problem.head_size() + problem.value_size());
  const std::int64_t fitting =
      std::max<std::int64_t>(static_cast<std::int64_t>(device.cache_bytes) / 3 / stream_bytes, 1);
  return static_cast<int>(divide_up(streams, divide_up(streams, fitting)));
}

}  // namespace

std::string HopperAttentionTiling::name() const {
  return fmt::format("{}keys-{}of{}", kernel_shapes[shape].block_keys, policy.tiles_per_job,
                     kernel_shapes[shape].warpgroups);
}

std::vector<HopperAttentionTiling> hopper_attention_tilings(const AttentionProblem& problem,
                                                            const DeviceTraits& device) {
  const Workload work{problem};
  const int section = section_streams(problem, device);
  const KernelShape* const first =
      std::ranges::lower_bound(kernel_shapes, std::max(problem.head_size(), problem.value_size()),
                               {}, &KernelShape::head_size);
  std::vector<HopperAttentionTiling> tilings;
  for (const KernelShape& shape : kernel_shapes) {
    if (shape.head_size != first->head_size || shape.adds_mask != problem.mask.present) continue;
    for (int tiles = 1; tiles <= shape.warpgroups && tiles <= work.stream_tiles; ++tiles) {
      // Tiles go alone only where each then has an SM.
      if (tiles == 1 && work.stream_tiles > 1 &&
          work.streams * work.stream_tiles > device.multiprocessors) {
        continue;
      }
      // Turns hold the warpgroups together, which pays only through a long, full job.
      const bool ping_pongs =
          tiles == shape.warpgroups && tiles < 4 && work.keys > 2 * shape.block_keys;
      Policy policy{tiles, section, ping_pongs};
      // A short job is mostly prologue and epilogue, which its parts would only repeat.
      if (work.keys > 2 * shape.block_keys) cut_tail(problem, work, device.multiprocessors, policy);
      tilings.push_back({static_cast<int>(&shape - kernel_shapes), policy,
                         microseconds_for(work, shape, policy, device.multiprocessors)});
    }
  }
  std::ranges::stable_sort(tilings, {}, &HopperAttentionTiling::microseconds);
  return tilings;
}

}  // namespace gemmet::detail::cuda

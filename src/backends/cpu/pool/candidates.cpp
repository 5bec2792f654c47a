#include "backends/cpu/pool/candidates.hpp"

namespace gemmet::detail::cpu {
namespace {

bool is_channels_last(const PoolProblem& problem, const DeviceTraits& /*device*/) {
  return problem.x.stride(1) == 1 && problem.x.size(1) >= 4;
}

bool has_many_short_rows(const PoolProblem& problem, const DeviceTraits& /*device*/) {
  return problem.x.size(1) >= 8 && problem.out.size(-1) <= 20;
}

bool takes_maxima(const PoolProblem& problem) { return problem.is_max; }

}  // namespace

void add_pool_candidates(CandidateTable& table) {
  table.add<PoolProblem>({
      {"global_average", always, global_average},
      {"by_vectors", always, pool_by_vectors},
      {"transposed", always, pool_transposed},
      {"small_planes", has_many_short_rows, pool_small_planes},
      {"along_channels", is_channels_last, pool_along_channels},
      {"along_rows", always, pool_along_rows},
  });
  // The order of the taps decides between 0 and -0, so one kernel takes every layout.
  table.add<PoolProblem>(takes_maxima, {{"along_rows", always, pool_along_rows}},
                         Serves::invariant);
  add_resampling_candidates(table);
}

}  // namespace gemmet::detail::cpu

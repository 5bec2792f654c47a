#include "backends/cuda/pool/candidates.hpp"

#include "core/dtypes.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cuda {
namespace {

/// The window is large enough to be worth a parallel reduction.
bool global_pooling_pays(const PoolProblem& problem, const DeviceTraits& device) {
  const Operand& x = problem.x;
  const std::int64_t pixels = count_of(x.shape) / count_of(problem.out.shape);
  const std::int64_t bytes = pixels * bytes_of(x.dtype);
  // A small unaligned plane is mostly peeled scalars. plane_pooling loads many as one segment.
  const bool suits_planes = bytes < 512 && bytes % vector_bytes != 0 && x.rank() == 4 &&
                            is_dense(x.shape, x.strides, row_major_order(4)) &&
                            distinct_bytes(x) > device.bytes_per_second * device.launch_seconds / 4;
  return pixels > 16 && !suits_planes;
}

/// A thread takes several channels, so a few large windows would leave the device idle.
bool argmax_pooling_pays(const PoolProblem& problem, const DeviceTraits& /*device*/) {
  return tap_count(problem.window) <= 16 || count_of(problem.out.shape) >= 1 << 16;
}

}  // namespace

void add_pool_candidates(CandidateTable& table) {
  table.add<PoolProblem>({
      {"global", global_pooling_pays, global_pooling},
      {"channel_vectors", always, channel_pooling},
      {"planes", always, plane_pooling},
      {"halving", always, halving_pooling},
      {"unit_stride", always, unit_stride_pooling},
      {"argmax", argmax_pooling_pays, argmax_pooling},
      {"any_windows", always, any_pooling},
  });
  add_resampling_candidates(table);
}

}  // namespace gemmet::detail::cuda

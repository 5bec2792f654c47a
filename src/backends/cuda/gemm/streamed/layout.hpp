#pragma once

#include <algorithm>

#include "backends/cuda/gemm/streamed/params.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cuda::kernels::streamed {

/// Shares the outputs evenly among about `blocks`, and lays out their shared memory. The sizes, the
/// norm, the splits and the count of stages are set already.
inline void lay_out(Params& params, int blocks) {
  const int clusters = std::max(blocks >> params.splits_log, 1);
  const int capacity = params.tile_lines() / (params.is_gated ? 2 : 1);
  const int turns = divide_up(params.outputs, capacity * clusters);
  params.tile_outputs = Divisor{divide_up(params.outputs, clusters * turns)};
  params.tiles = divide_up(params.outputs, static_cast<int>(params.tile_outputs.value));
  params.clusters = params.splits_log > 0 ? params.tiles : divide_up(params.tiles, turns);
  params.tile_steps = divide_up(params.k, params.step_k() << params.splits_log);

  // A vector of padding puts the 8 rows of an ldmatrix in different banks.
  const Norm& norm = params.norm;
  const int held_steps = norm.is_present ? params.tile_steps << params.splits_log : 1;
  params.x_pitch = (2 * held_steps * params.step_k()) + 16;
  const int x_bytes = round_up(params.rows * params.x_pitch, 128);
  const int sums_bytes =
      round_up((4 * params.rows * params.sums_pitch()) << params.k_warps_log, 128);
  params.ring_offset = norm.is_present ? x_bytes : 0;
  params.stage_bytes = std::max(step_bytes + (norm.is_present ? 0 : x_bytes), sums_bytes);
  params.shared_bytes = params.ring_offset + ((params.stages - 1) * params.stage_bytes) +
                        std::max(params.stage_bytes, norm.scale_bytes + norm.bias_bytes);
}

}  // namespace gemmet::detail::cuda::kernels::streamed

#pragma once

#include <algorithm>

#include "backends/cuda/gemm/hopper/streamed/params.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cuda::kernels::streamed {

/// Shares the outputs evenly among about `blocks`. The sizes and the splits of k are set already.
inline void share_out(Params& params, int blocks) {
  const int clusters = std::max(blocks >> params.splits_log, 1);
  const int quads = divide_up(params.outputs, quad);
  const int most_quads = params.tile_lines() / (params.is_gated ? 2 : 1) / quad;
  const int turns = divide_up(quads, most_quads * clusters);
  params.tile_quads = Divisor{divide_up(quads, clusters * turns)};
  params.tiles = divide_up(params.outputs, params.tile_outputs());
  params.clusters = params.splits_log > 0 ? params.tiles : divide_up(params.tiles, turns);
  params.tile_steps = divide_up(params.k, chunk_k << (params.step_chunks_log + params.splits_log));
}

/// With as many stages as fit `ring_bytes`, but at least three.
inline SharedLayout shared_layout(const Params& params, int ring_bytes) {
  constexpr int swizzle_bytes = 1024;
  const Norm& norm = params.norm;
  const int line_bytes = chunk_bytes << params.step_chunks_log;
  SharedLayout shared;
  if (norm.is_present) {
    // A vector of padding puts the 8 rows of an ldmatrix in different banks.
    shared.row_pitch = ((params.tile_steps * line_bytes) << params.splits_log) + 16;
    shared.affine_offset = params.rows * shared.row_pitch;
    shared.ring_offset =
        round_up(shared.affine_offset + norm.scale_bytes + norm.bias_bytes, swizzle_bytes);
  }
  const int matrices = params.is_gated ? 2 : 1;
  const int box_bytes = params.tile_outputs() * line_bytes;
  const int x_bytes = norm.is_present ? 0 : params.rows * line_bytes;
  const int sums_bytes = (4 * params.rows * params.sums_pitch()) << params.k_warps_log;
  shared.second_offset = round_up(box_bytes, swizzle_bytes);
  shared.x_offset = matrices * shared.second_offset;
  shared.step_bytes = (matrices * box_bytes) + x_bytes;
  shared.stage_bytes = round_up(std::max(shared.x_offset + x_bytes, sums_bytes), swizzle_bytes);
  shared.stages = std::clamp(ring_bytes / shared.stage_bytes, 3, max_stages);
  shared.bytes = shared.ring_offset + (shared.stages * shared.stage_bytes);
  return shared;
}

}  // namespace gemmet::detail::cuda::kernels::streamed

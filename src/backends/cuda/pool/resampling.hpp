#pragma once

#include <gemmet/dtype.hpp>

#include "backends/common/resampling.hpp"
#include "backends/cuda/common/indices.hpp"
#include "backends/cuda/common/target.hpp"
#include "backends/cuda/pool/lanes.hpp"

namespace gemmet::detail::cuda::kernels {

struct ResamplingParams {
  Resampling work;
  IndexFault fault;
  LaneGroups lanes;
  /// How many threads share each axis of the target.
  Divisor blocks[3];

  // The rest is for resampling_block_launcher.
  ResamplingAxis<int> axes[3];
  Divisor pitches[3];
  /// For cells: 1 where the first holds only one pixel, which aligns them with the sources.
  int shifts[3] = {};
  /// What a step along each axis adds to a mark.
  int mark_steps[3] = {};
  /// One over each axis's unit.
  float unit_weights[3] = {};
  /// Whether two neighbours in a row of the target are one aligned access.
  bool has_aligned_pairs = false;
};

/// A thread an element, for any problem. Each lane group is one channel.
Launcher<ResamplingParams> resampling_element_launcher(DType dtype);
/// A thread takes 2 x 2 pixels in f16, bf16 or f32, with 32-bit positions and offsets within an
/// image, and no dilation. Only taps and the two images can be vectorised. With cells there is no
/// depth and no indices, and the pixels take all from 2 x 2 neighbouring sources.
Launcher<ResamplingParams> resampling_block_launcher(DType dtype, bool is_vectorised,
                                                     bool has_marks, bool has_cells);

}  // namespace gemmet::detail::cuda::kernels

#pragma once

// A mask in the order of wgmma's accumulators, for the Hopper kernels. As a mask lies, a warp's
// load would touch eight cache lines for 32 entries. So it is first copied to the workspace, which
// is cheap where heads or sequences share it, and which leaves one dtype and no ragged row.
//
// A unit is 16 rows by 16 columns, with a vector of eight entries in q's dtype for each lane. Rows
// are queries and columns are keys, or the reverse for the backward pass.

#include <vector_types.h>

#include <cstddef>

#include "backends/cuda/attention/params.hpp"

namespace gemmet::detail {
struct AttentionProblem;
}

namespace gemmet::detail::cuda::kernels {

struct PackedMask {
  static constexpr int unit_rows = 16;
  static constexpr int unit_bytes = 512;
  /// A ragged block reads up to so many units before its row or after it, and leaves them out.
  static constexpr std::int64_t slack_units = 8;
  /// Where all queries share the mask, the keys' rows have only a step's units.
  static constexpr int step_units = 4;

  /// Null if there is no mask.
  uint4* data = nullptr;
  bool rows_are_keys = false;
  bool has_one_step = false;
  /// In units. They are 1 where the mask is broadcast.
  Divisor columns;
  Divisor rows;
  Divisor heads;
  int batches = 0;

  /// A score is kept times a power of two, so that no sum of a finite dot product and entry
  /// overflows. These are the factors of an entry, of a dot product, and from a score to base 2.
  float entry_factor = 1;
  float dot_factor = 1;
  float to_binary = 1;

  std::int64_t units() const { return columns.value * rows.value * heads.value * batches; }
  std::size_t bytes() const {
    return batches == 0 ? 0 : (units() + (2 * slack_units)) * unit_bytes;
  }
};

}  // namespace gemmet::detail::cuda::kernels

namespace gemmet::detail::cuda {

/// Null if the problem's mask can be packed.
const char* packing_obstacle(const AttentionProblem& problem);
/// The part that is known at planning.
kernels::PackedMask packed_mask(const AttentionProblem& problem, bool rows_are_keys);
void bind(kernels::PackedMask& mask, std::byte* workspace, DType dtype, double scale);

}  // namespace gemmet::detail::cuda

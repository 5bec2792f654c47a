#pragma once

// The parameters of the kernel for a tall a by a b that fits shared memory, as in a thin 1x1 layer.
// Such a GEMM is bound by memory. Its rows of a and of out are each one run of bytes, so a tile of
// them moves as aligned vectors whatever k and n are.

#include <cstdint>

#include "backends/cuda/common/divisor.hpp"
#include "backends/cuda/common/epilogue.hpp"
#include "backends/cuda/common/target.hpp"

namespace gemmet::detail::cuda::kernels::short_k {

/// A warp multiplies this many rows by this many columns at once. Its columns never change.
inline constexpr int warp_side = 32;
/// An MMA's k, in 16 bits and in TF32 alike.
inline constexpr int step_bytes = 32;
inline constexpr int most_stages = 3;
/// What the registers allow an SM.
inline constexpr int resident_warps = 24;

/// A row-major operand. Rows of whole vectors get an odd pitch of them in shared memory, against
/// bank conflicts. Other rows lie end to end, in both memories. All counts are of bytes.
struct Rows {
  int length = 0;
  int global_pitch = 0;
  int shared_pitch = 0;
  /// 2^32 / length, rounded up. A tile is so small that this divides its offsets exactly.
  std::uint32_t reciprocal = 0;
};

/// b, which a block copies once. In shared memory it is K-major, with zeros up to a whole step.
struct Weights {
  /// The bytes of one copy: 16, 4 or 2.
  int piece = 0;
  /// Whether neighbouring threads take neighbours along k, rather than along n.
  bool is_k_major = true;
  /// The pieces along that dimension.
  Divisor run;
  /// In bytes.
  int piece_stride = 0;
  int column_stride = 0;
  int shared_pitch = 0;
};

/// Offsets in shared memory, where b comes first.
struct SharedLayout {
  int a = 0;
  int a_stage = 0;
  /// Results overwrite their addends. Without addends the stages share one tile of out.
  int out = 0;
  int out_stage = 0;
  int bytes = 0;
};

struct Params {
  const void* a = nullptr;
  const void* b = nullptr;
  Epilogue epilogue;

  std::int64_t m = 0;
  int n = 0;
  int k_steps = 0;
  Rows a_rows;
  Rows out_rows;
  /// The residual's, or else out's under a beta. Its length is 0 if there is neither.
  Rows addend_rows;
  Weights weights;
  std::int64_t bias_stride = 0;

  /// A block's warps, side by side and one below another.
  Divisor column_warps;
  int row_warps = 0;
  int tile_rows = 0;
  int stages = 0;
  SharedLayout shared;
  /// Each block has a range of rows: this many groups of `warp_side`, and the first few one more.
  int blocks = 0;
  int row_groups = 0;
  int longer_blocks = 0;
};

/// For f16, bf16, or f32 as TF32. The device must be current.
Launcher<Params> launcher(const Params& params, DType dtype);

}  // namespace gemmet::detail::cuda::kernels::short_k

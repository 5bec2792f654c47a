#pragma once

// The kernels of the reductions over axes. Each output is made from one or more lines, where a line
// is a run of the innermost reduced loop. Where outputs are too few to fill the card, each one's
// work is split among blocks, and a second kernel merges their partial results in a fixed order.

#include <cstdint>
#include <gemmet/dtype.hpp>

#include "backends/cuda/common/nest.hpp"
#include "backends/cuda/common/span.hpp"
#include "backends/cuda/common/target.hpp"
#include "core/inline.hpp"
#include "core/reduce_op.hpp"

namespace gemmet::detail::cuda::kernels::over_axes {

enum class Kernel : std::uint8_t {
  /// A group of lanes reads an output's contiguous lines as vectors. There are two loops at most.
  rows,
  /// A block copies many short outputs' elements to shared memory, and reduces them there.
  slabs,
  /// A thread has a vector of neighbouring outputs.
  columns,
  unaligned_columns,
  /// A thread has one output. It takes any strides.
  general,
};

/// The loads that a thread has in flight.
inline constexpr int batch_vectors = 4;
GEMMET_INLINE constexpr int batch_of(Kernel kernel, std::int64_t element_bytes) {
  if (kernel != Kernel::general) return batch_vectors;
  return element_bytes == 2 ? 32 : 16;
}
/// The blocks that an SM holds at once, at least.
GEMMET_INLINE constexpr int resident_blocks(Kernel kernel) {
  return kernel == Kernel::unaligned_columns ? 3 : 4;
}
inline constexpr int slab_tile_bytes = 16 * batch_vectors * block_threads;

struct Offsets {
  std::int64_t x = 0;
  /// In out for a kept loop, and of argmax's index for a reduced one.
  std::int64_t to = 0;
};

/// A block is `width` threads for different outputs by `lanes` that share those outputs' work.
struct BlockShape {
  Divisor width;
  Divisor lanes;
  /// Whether neighbouring threads are lanes of one output.
  bool lanes_are_inner = false;
};

/// The bytes that kernels may read.
struct Bounds {
  Bounds() = default;
  explicit Bounds(Span of) : span(of), edges{edge_at(of.begin), edge_at(of.end)} {}

  Span span;
  /// The low 32 bits of the addresses of the vectors that stick out of the span, or 1 for none.
  std::uint32_t edges[2]{};

 private:
  static std::uint32_t edge_at(std::uintptr_t address) {
    return address % 16 == 0 ? 1 : static_cast<std::uint32_t>(address - (address % 16));
  }
};

/// Kernel::slabs sees x as [slabs, steps, columns], of which a block's tile is some whole slabs.
struct SlabTile {
  std::int64_t all_slabs = 0;
  int slabs = 0;
  Divisor columns;
  /// x's strides, and the reach of one slab.
  int slab_bytes = 0;
  int step_bytes = 0;
  int column_bytes = 0;
  int extent_bytes = 0;
  /// out's strides.
  std::int64_t slab_to = 0;
  std::int64_t column_to = 0;
  int lane_steps = 0;
  /// 0, or a word that follows every 128 bytes in shared memory, against bank conflicts.
  int gap = 0;
  /// With no gap: whether the steps are contiguous; whether they are 2 to 4, and out is dense.
  bool is_plain = false;
  bool is_tiny = false;
};

struct ReduceParams {
  const void* x = nullptr;
  void* out = nullptr;
  /// [splits, outputs], if there are several splits.
  void* partials = nullptr;
  Bounds bounds;
  ReduceOp operation = ReduceOp::sum;
  /// Whether out is the f32 of a 16-bit sum, or i64.
  bool is_wide = false;
  /// A mean's divisor, and 1 over it.
  double count = 0;
  double reciprocal = 0;

  Nest<Offsets> kept;
  /// The reduced loops but for the innermost, which has `length` and `step`.
  Nest<Offsets> lines;
  std::int64_t length = 0;
  Offsets step;

  Kernel kernel = Kernel::general;
  BlockShape block;
  std::int64_t blocks = 1;
  /// An output's work is `items`, of which `line_items` are in each line. An item is a vector for
  /// Kernel::rows, and otherwise a batch of loads by each lane.
  std::int64_t items = 0;
  Divisor line_items;
  std::int64_t split_items = 0;
  int splits = 1;
  /// For Kernel::rows: a line's length as vectors and bytes, and the bytes from one to the next.
  int whole_vectors = 0;
  int spare_bytes = 0;
  int line_bytes = 0;
  /// The vectors that need no mask, wherever a line starts. `line_items` leaves them out.
  int first_inner_vector = 0;
  int inner_vectors = 0;
  /// For the columns kernels: the vectors that cover the innermost kept loop, and the bytes between
  /// a thread's rows.
  Divisor row_vectors;
  std::int64_t hop_bytes = 0;
  SlabTile tile;
  /// Of the kernel that merges the splits.
  BlockShape merging_block;
};

struct Kernels {
  Launcher<ReduceParams> launcher = nullptr;
  int partial_bytes = 0;
};

/// Only these dtypes have Kernel::unaligned_columns, and the loops for tiny slabs.
constexpr bool has_every_kernel(DType dtype) {
  return dtype == DType::f16 || dtype == DType::bf16 || dtype == DType::f32;
}

Kernels sum_kernels(DType dtype);
Kernels extreme_kernels(DType dtype);
Kernels argmax_kernels(DType dtype);

}  // namespace gemmet::detail::cuda::kernels::over_axes

#pragma once

// What the kernels of gather and scatter are told. Slicing has the meanings.

#include <cstdint>
#include <gemmet/dtype.hpp>

#include "backends/cuda/common/indices.hpp"
#include "backends/cuda/common/nest.hpp"
#include "backends/cuda/common/span.hpp"
#include "backends/cuda/common/target.hpp"

namespace gemmet::detail::cuda::kernels {

/// Offsets in the table and the slices count units, of 1 to 16 bytes.
template <class Integer>
struct SlicePlace {
  Integer table;
  Integer slices;
  Integer indices;
  /// Among the indices, in row-major order.
  Integer position;
};

using SliceNest = Nest<SlicePlace<std::int64_t>>;

struct IndexingParams {
  void* table = nullptr;
  void* slices = nullptr;
  Indices indices;
  std::int64_t bound = 0;
  std::int64_t axis_stride = 0;
  /// The sign bits to flip in each half of a vector, for a conjugate. A c64 takes the second.
  std::uint32_t signs[2]{};
  /// For each index in use, the last position that has it.
  std::int32_t* winners = nullptr;
  IndexFault fault;
};

/// Every unit of the slices, in the order of memory.
struct MoveParams : IndexingParams {
  SliceNest units;
  /// For realigned rows, whose innermost dimension counts threads and has no strides.
  int unit_bytes = 0;
  int row_bytes = 0;
};

/// The same as a matrix.
struct MatrixParams : IndexingParams {
  SliceNest positions;
  SliceNest columns;
  /// Whether neighbouring threads take neighbouring positions, and not columns.
  bool positions_are_inner = false;
};

inline constexpr int move_block_units = 4 * block_threads;

/// `is_plain` promises three dimensions, the middle one of positions, and 32-bit offsets. A scatter
/// writes only the winners' slices.
Launcher<MoveParams> move_launcher(int unit_bytes, bool gathers, bool is_plain);
/// So many threads take a piece of a row together, with so many vectors each.
inline constexpr int piece_threads = 16;
inline constexpr int piece_thread_vectors = 4;
/// The same as a plain one, for contiguous rows at any alignment.
Launcher<MoveParams> realigned_move_launcher(bool gathers);

/// A gather of contiguous rows of 16 bytes or more, at any alignment, into a dense, aligned out.
struct ShortRowsParams {
  std::uintptr_t table = 0;
  /// What may be read of it.
  Span span;
  std::int64_t table_row_bytes = 0;
  char* out = nullptr;
  Indices indices;
  std::int64_t bound = 0;
  IndexFault fault;

  std::int64_t rows = 0;
  Divisor row_bytes;
  /// The aligned vectors that cover a row, wherever it starts.
  Divisor row_vectors;
  /// A multiple of 16, so that each block's part of out is aligned, and at most a thread each.
  int block_rows = 0;
};

cudaError_t launch_short_rows(const ShortRowsParams& params, const Target& target,
                              cudaStream_t stream);

/// Fills `winners`. With `clears`, the entries of unused indices become -1.
cudaError_t find_winners(const MatrixParams& params, bool clears, const Target& target,
                         cudaStream_t stream);

/// The most positions that one launch of the scatter with no scratch takes. Each is compared with
/// all the later ones.
inline constexpr std::int64_t scatter_batch = 2048;
Launcher<MatrixParams> batched_scatter_launcher(int unit_bytes);

/// Copies planes to shared memory, and picks from those. A plane is the contiguous run of units
/// that the indices choose among, for one outer column.
struct StagedParams {
  static constexpr int picks_at_once = 4;

  const void* source = nullptr;
  void* destination = nullptr;
  Indices indices;
  std::int64_t bound = 0;
  /// Whether a negative index leaves its place as it is.
  bool skips = false;
  IndexFault fault;

  std::int64_t planes = 0;
  std::int64_t source_plane_bytes = 0;
  /// In units: between the destination's planes, and between its slices within one.
  std::int64_t destination_plane = 0;
  int destination_slice = 0;
  /// The units of a slice within a plane, and of all the picked ones.
  Divisor inner;
  int picks = 0;
  /// A team of threads shares out the picks, and the teams share out the planes.
  Divisor team_threads;
  int teams = 1;
  int plane_bytes = 0;
  Divisor plane_vectors;
  /// Of a plane in shared memory, where it is as far from alignment as it is in the source.
  int pitch = 0;
  int block_planes = 1;
  int threads = block_threads;

  std::size_t shared_bytes() const { return (std::size_t{1} * block_planes * pitch) + 16; }
};

/// Null if the kernel cannot have the shared memory.
Launcher<StagedParams> staged_launcher(int unit_bytes);

/// For planes so long that few fit shared memory, where each block's reading of all the indices
/// would outweigh them. A persistent block holds the indices in registers, 16 bits each, and
/// `block_planes` is its number of buffers. Slices are single units, and contiguous in the
/// destination.
inline constexpr int long_planes_threads = 1024;
inline constexpr int most_held_picks = 63 * long_planes_threads;
inline constexpr int most_held_bound = 0xfffe;
Launcher<StagedParams> long_planes_launcher(int unit_bytes);

/// A scatter that adds. Sorted keys put equal indices in runs. Aligned windows of keys that lie
/// inside one run are summed first, level by level, so no thread walks a long run alone.
struct SumParams : MatrixParams {
  static constexpr int most_levels = 4;
  static constexpr int most_sort_blocks = 256;
  static constexpr int digit_bits = 8;

  /// An index, or `bound` for a skipped one, above the bits of its position. The sort ends in the
  /// first buffer.
  std::uint64_t* keys[2]{};
  int position_bits = 0;
  int index_bits = 0;
  /// How often each of the sort's blocks has each digit.
  std::uint32_t* digit_counts = nullptr;

  int levels = 0;
  /// Level 0 is single keys. A later one has a row of accumulators for each window.
  int window_bits[most_levels + 1]{};
  void* window_sums[most_levels + 1]{};
};

cudaError_t sort_keys(const SumParams& params, const Target& target, cudaStream_t stream);
/// A unit is an element, or for a floating dtype a vector. After sort_keys.
Launcher<SumParams> sorted_sums_launcher(DType dtype, int unit_bytes);
/// With no scratch: a warp looks through all the indices for each position.
Launcher<MatrixParams> searched_sums_launcher(DType dtype, int unit_bytes);

}  // namespace gemmet::detail::cuda::kernels

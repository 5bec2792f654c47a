#pragma once

// top_k's kernels order entries: an element's sort key with the complement of its index below it.
// A row's entries all differ, so ties need no care, and the result does not depend on the order in
// which threads find them.

#include <cstdint>

#include "backends/cuda/common/nest.hpp"
#include "backends/cuda/common/target.hpp"
#include "core/sort_key.hpp"

namespace gemmet::detail::cuda::kernels::largest {

/// The most entries that a block sorts in shared memory take this many bytes.
inline constexpr int sort_bytes = 32 * 1024;
/// The entries that a thread of such a block keeps in registers take this many.
inline constexpr int held_bytes = 128;
/// The entries that a thread of the kernel for short rows has in registers: one of these two.
inline constexpr int few_slots = 8;
inline constexpr int many_slots = 32;

struct Offsets {
  std::int64_t x = 0;
  std::int64_t values = 0;
  std::int64_t indices = 0;
};

/// One launch's work on each row. It cuts the source into segments, and gives each one's largest
/// entries, up to `keep`. Only the last segment is shorter, so the results have no gaps.
struct Pass {
  enum class Kind : std::uint8_t {
    /// `lanes` threads hold a row, and take out its largest k times.
    short_rows,
    /// A block finds a segment's largest by radix select, in any order.
    select,
    /// The same, and then sorts them.
    sort,
    /// Each segment is two sorted runs of half its size.
    merge,
  };

  Kind kind = Kind::sort;
  /// In the workspace, as [rows, length] entries. Null stands for x, or for values and indices.
  const void* from = nullptr;
  void* to = nullptr;
  std::int64_t length = 0;
  std::int64_t to_length = 0;
  Divisor segment;
  Divisor segments;
  std::int64_t keep = 0;
  /// The entries that `sort` has room for, a power of two.
  int capacity = 0;
  /// Of a block, or for short rows of a row.
  int threads = 0;
};

struct TopKParams {
  const void* x = nullptr;
  void* values = nullptr;
  void* indices = nullptr;
  Nest<Offsets> rows;
  /// Along a row.
  Offsets step;
  int element_bytes = 0;
  bool has_wide_indices = false;
  /// Entries have 16 bytes if a key and an index do not fit 8, and keys then have 64 bits.
  int index_bits = 0;
  int entry_bytes = 0;
  SortKey<std::uint32_t> narrow_key;
  SortKey<std::uint64_t> wide_key;

  /// The rows of this launch.
  std::int64_t first_row = 0;
  std::int64_t row_count = 0;
  Pass pass;
};

cudaError_t launch_pass(const TopKParams& params, const Target& target, cudaStream_t stream);

}  // namespace gemmet::detail::cuda::kernels::largest

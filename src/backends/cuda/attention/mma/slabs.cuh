#pragma once

// A slab is 16 rows of q, k, v or out in shared memory, which one warp copies. A lane takes the
// same 16 bytes of each 128, in four of the rows.

#include "backends/cuda/attention/mma/work.cuh"

namespace gemmet::detail::cuda::kernels::mma_attention {

template <int Size>
inline constexpr int slab_bytes = mma_rows * Size * 2;

/// Where a 16-byte vector lies. The swizzle puts those of eight rows in different banks.
template <int Size>
__device__ __forceinline__ int slab_offset(int row, int vector) {
  return (row * Size * 2) + ((vector ^ (row % 8)) * 16);
}

/// The same for the vector that is `vectors` further on, where the two share no bit. Only four
/// values of an offset need a register, and the rest is an immediate.
__device__ __forceinline__ int moved_by(int offset, int vectors) {
  return (offset ^ (vectors % 8 * 16)) + (vectors / 8 * 128);
}

/// This lane's row `i` of a slab, and its first column.
__device__ __forceinline__ int own_row(int i) { return (4 * i) + (lane_index() / 8); }
__device__ __forceinline__ int own_column() { return lane_index() % 8 * 8; }

/// `visit(i, line, offset)` for this lane's vector in each 128-byte line of its rows.
template <int Size, class Visit>
__device__ __forceinline__ void for_own_vectors(const Visit& visit) {
  const int first = slab_offset<Size>(own_row(0), own_column() / 8);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
#pragma unroll
    for (int line = 0; line < Size / 64; ++line) {
      visit(i, line, (first ^ (i % 2 * 64)) + (4 * i * Size * 2) + (128 * line));
    }
  }
}

/// Where global memory has this lane's vectors of a slab.
template <int Size>
struct SlabRows {
  /// Of q or out. Lane r gives the address of the warp's row r, of which there are `count`.
  __device__ __forceinline__ static SlabRows of_lanes(const void* lanes_row, int slab, int count,
                                                      std::int64_t columns) {
    SlabRows rows;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = (slab * mma_rows) + own_row(i);
      rows.first[i] = shuffled(static_cast<const char*>(lanes_row), row) + (2 * own_column());
      rows.exist |= row < count ? 1U << i : 0;
    }
    rows.room = static_cast<int>(columns) - own_column();
    return rows;
  }

  __device__ __forceinline__ bool exists(int i, int line) const {
    return (exist & (1U << i)) != 0 && room > 64 * line;
  }

  /// Starts the copies. What does not exist is filled with zeros.
  __device__ __forceinline__ void copy_to(char* slab) const {
    for_own_vectors<Size>([&](int i, int line, int offset) {
      cp_async_or_zero<16>(shared_address(slab) + offset, first[i] + (128 * line), exists(i, line));
    });
  }

  __device__ __forceinline__ void store_from(const char* slab) const {
    for_own_vectors<Size>([&](int i, int line, int offset) {
      const uint4 vector = *reinterpret_cast<const uint4*>(slab + offset);
      if (exists(i, line)) store_global(first[i] + (128 * line), vector);
    });
  }

  const char* first[4];
  /// A bit for each row, and the columns that rows have from this lane's first on.
  unsigned exist = 0;
  int room = 0;
};

}  // namespace gemmet::detail::cuda::kernels::mma_attention

#pragma once

// A thread's walk down its column of a tile, as kernels.hpp lays those out.

#include "backends/cuda/channel_norm/kernels.hpp"
#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/common/ldmatrix_transposed.cuh"
#include "backends/cuda/common/numbers.cuh"
#include "backends/cuda/common/ptx.cuh"

namespace gemmet::detail::cuda::kernels {

/// Which of the tile's elements are this thread's.
struct Column {
  /// Backwards, the grid starts with what the pass before it read last, which the L2 cache holds.
  __device__ __forceinline__ Column(const ChannelTiling& given, bool is_backwards) : tiling(given) {
    int part = static_cast<int>(is_backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
    tile = tiling.column_tiles.divmod(part);
    image = tiling.images.divmod(part);
    strip = (image * static_cast<int>(tiling.parts)) + part;
    int slow = static_cast<int>(threadIdx.x);
    if (tiling.transposes_dout) {
      const int own = slow & ((8 * tiling.across) - 1);
      slow += (own % 32 / 4 * tiling.across) + (own / 32 * 4) + (own % 4) - own;
    }
    const int fast = tiling.neighbours.divmod(slow);
    across = tiling.is_planar ? slow : fast;
    down = tiling.is_planar ? fast : slow;
    column = (std::int64_t{tile} * tiling.across) + across;
    row = (part * tiling.part_stride) + down;
    std::int64_t end = tiling.rows;
    if (tiling.ragged_plane > 0) {
      skew = static_cast<int>(column * tiling.ragged_plane) & (tiling.row_unit - 1);
      end = (skew + tiling.ragged_plane + tiling.row_unit - 1) / tiling.row_unit;
    }
    std::int64_t last = min(tiling.part_rows - down, end - row) - 1;
    if (has_place() && column < tiling.columns && last >= 0) {
      tiling.row_step.divmod(last);
      rows = static_cast<int>(last) + 1;
    }
    row_step = is_backwards ? -tiling.row_step.value : tiling.row_step.value;
    if (is_backwards) row -= (rows - 1) * row_step;
  }

  __device__ __forceinline__ bool has_place() const {
    return across < tiling.across && down < tiling.down;
  }
  /// Which of the tile's segments has place `i` of this column.
  __device__ __forceinline__ int segment_of(int i, int width) const {
    int place = (across * width) + i;
    tiling.segment_length.divmod(place);
    return place;
  }
  /// The number in a row of one of the tile's segments.
  __device__ __forceinline__ std::int64_t segment(int in_tile) const {
    return (std::int64_t{tile} * tiling.tile_segments) + in_tile;
  }

  const ChannelTiling& tiling;
  int image;
  /// Counts images and their parts.
  int strip;
  int tile;
  int across;
  int down;
  std::int64_t column;
  /// The first row that it takes, how many, and how far apart.
  std::int64_t row;
  int rows = 0;
  std::int64_t row_step;
  /// The elements before a ragged plane in its first vector.
  int skew = 0;
};

/// Where a thread is in one operand.
template <class T>
struct Cursor {
  __device__ __forceinline__ Cursor(const channel_norm::Image& image, const Column& column) {
    const ChannelTiling& tiling = column.tiling;
    const std::int64_t row_stride = tiling.row_unit * image.strides[tiling.row_dim];
    at = static_cast<T*>(image.data) + (column.image * image.strides[0]) +
         (column.column * tiling.column_unit * image.strides[tiling.column_dim]) +
         (column.row * row_stride) - column.skew;
    step = column.row_step * row_stride;
  }

  T* at;
  std::int64_t step;
};

/// One turn of a thread's loop: a vector of one row, or single elements of several rows.
template <class T, int Width>
struct Step {
  static constexpr int count = Width > 1 ? Width : (sizeof(T) == 8 ? 2 : per_vector<T>);
  static constexpr int rows = count / Width;
  using Values = Accumulator<T>[count];

  __device__ __forceinline__ bool is_whole() const { return missing == 0; }
  __device__ __forceinline__ bool has(int i) const { return (missing >> i & 1U) == 0; }

  template <class Stored>
  __device__ __forceinline__ void store(const Values& values, Cursor<Stored>& to) const {
    if (Width > 1 && is_whole()) {
      *reinterpret_cast<Chunk<Stored, count>*>(to.at) = narrowed<Stored>(values);
    } else {
#pragma unroll
      for (int i = 0; i < count; ++i) {
        if (has(i)) to.at[Width > 1 ? i : i * to.step] = static_cast<Stored>(values[i]);
      }
    }
    to.at += rows * to.step;
  }

  int number;
  /// The thread's rows from this step on.
  int left;
  /// Bit i says that element i is not the thread's.
  unsigned missing = 0;
};

/// Reads one operand's steps ahead of their use. Vectors wait in a ring in shared memory, of which
/// each thread has its own `Depth` slots. So loads in flight take no registers and no barrier, and
/// the loop, which holds every activation, need not be unrolled.
template <class T, int Width, int Depth>
class Reader {
 public:
  using Step = kernels::Step<T, Width>;
  static constexpr int ahead = Width > 1 ? Depth : 1;
  static constexpr int ring_bytes = Width > 1 ? Depth* block_threads * sizeof(uint4) : 0;

  __device__ __forceinline__ Reader(const channel_norm::Image& image, const Column& column,
                                    int ring)
      : from_(image, column),
        slots_(dynamic_shared<uint4>() + (ring * Depth * block_threads) + threadIdx.x) {}

  /// Reads planes from now on. The block's threads load a step's channels in vectors of pixels,
  /// each into the slot of the lane that gives ldmatrix that row.
  __device__ __forceinline__ void read_planes(const channel_norm::Image& image,
                                              const Column& column) {
    const ChannelTiling& tiling = column.tiling;
    const int thread = static_cast<int>(threadIdx.x);
    const int channel = thread * tiling.across / 32;
    const int vector = thread & ((tiling.down / 8) - 1);
    const int warp = (vector * tiling.across / 4) + (channel / 32);
    const int lane = (channel % 8 / 2 * 8) + (channel % 32 / 8 * 2) + (channel % 2);
    from_.at = static_cast<const T*>(image.data) + (column.image * image.strides[0]) +
               ((column.segment(0) + channel) * image.strides[1]) +
               (column.row - column.down + (8 * vector));
    swizzled_ = shared_address(slots_ - thread + (thread ^ (thread / 32)));
    slots_ += (32 * warp) + (lane ^ warp) - thread;
  }

  /// Starts to load step `number`, from which on the thread has `left` rows.
  __device__ __forceinline__ void fetch(int number, int left) {
    if constexpr (Width > 1) {
      if (left > 0) cp_async_16(slot(number), from_.at);
      from_.at += from_.step;
    } else {
#pragma unroll
      for (int i = 0; i < Step::count; ++i, from_.at += from_.step) {
        if (i < left) next_[i] = *from_.at;
      }
    }
  }

  /// Gives a step, and reuses its place for a later one.
  __device__ __forceinline__ void take(const Step& step, typename Step::Values& values) {
    if constexpr (Width > 1) {
      unpack(*slot(step.number), values);
    } else {
#pragma unroll
      for (int i = 0; i < Step::count; ++i) values[i] = static_cast<Accumulator<T>>(next_[i]);
    }
    fetch(step.number + ahead, step.left - (ahead * Step::rows));
  }

  /// The same after `read_planes`, for the whole block.
  __device__ __forceinline__ void take_transposed(const Step& step, typename Step::Values& values) {
    std::uint32_t words[4];
    __syncthreads();
    ldmatrix_transposed(words, swizzled_ + (step.number % Depth * (ring_bytes / Depth)));
    __syncthreads();
    unpack({words[0], words[1], words[2], words[3]}, values);
    // A step has a short run of each plane, and DRAM is faster in whole lines.
    if (step.left > ahead) {
      asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;" ::"r"(
                       shared_address(slot(step.number))),
                   "l"(from_.at)
                   : "memory");
    }
    from_.at += from_.step;
  }

  /// Calls `fetch_all(number, left)` for the first steps.
  template <class Fetch>
  __device__ __forceinline__ static void start(const Column& column, const Fetch& fetch_all) {
#pragma unroll
    for (int number = 0; number < ahead; ++number) {
      fetch_all(number, column.rows - (number * Step::rows));
      if constexpr (Width > 1) cp_async_commit();
    }
  }

  /// Visits each step, once that has arrived.
  template <class Visit>
  __device__ __forceinline__ static void for_each_step(const Column& column, const Visit& visit) {
    const int plane = column.tiling.ragged_plane;
    // Of the vector's first element, in a ragged plane.
    unsigned position = (static_cast<unsigned>(column.row) * Width) - column.skew;
#pragma unroll 1
    for (Step step{0, column.rows}; step.left > 0; ++step.number, step.left -= Step::rows) {
      if constexpr (Width == 1) {
        step.missing = ~0U << min(step.left, Step::count) & ((1U << Step::count) - 1);
      } else {
        if (plane > 0) {
          const ChunkBounds<Width> bounds{static_cast<int>(position), plane};
          step.missing = ((1U << Width) - (1U << bounds.end)) | ((1U << bounds.begin) - 1);
          position += static_cast<unsigned>(column.row_step) * Width;
        }
        cp_async_wait<Depth - 1>();
      }
      visit(step);
      if constexpr (Width > 1) cp_async_commit();
    }
  }

 private:
  __device__ __forceinline__ static void unpack(uint4 bits, typename Step::Values& values) {
#pragma unroll
    for (int i = 0; i < Step::count; ++i) {
      if constexpr (std::is_same_v<T, __nv_bfloat16>) {
        // A cast takes two instructions for a word's high half.
        const std::uint32_t word = as_chunk<std::uint32_t>(bits).values[i / 2];
        values[i] = __uint_as_float(i % 2 == 0 ? word << 16U : word & 0xffff0000U);
      } else {
        values[i] = static_cast<Accumulator<T>>(as_chunk<T>(bits).values[i]);
      }
    }
  }

  __device__ __forceinline__ uint4* slot(int number) const {
    return slots_ + ((number & (Depth - 1)) * block_threads);
  }

  Cursor<const T> from_;
  uint4* slots_;
  /// The shared address of this lane's row for ldmatrix. An XOR spreads the writes over the banks.
  unsigned swizzled_ = 0;
  T next_[Step::count] = {};
};

}  // namespace gemmet::detail::cuda::kernels

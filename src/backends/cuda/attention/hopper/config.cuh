#pragma once

// One kernel's constants, and its shared memory.

#include "backends/cuda/attention/hopper/params.hpp"
#include "backends/cuda/common/numbers.cuh"
#include "backends/cuda/sm90/pipeline.cuh"
#include "backends/cuda/sm90/warpgroup.cuh"

namespace gemmet::detail::cuda::kernels::hopper_attention {

using namespace sm90;

/// A TMA box has rows of 128 bytes.
inline constexpr int box_columns = 64;
inline constexpr int box_row_bytes = 128;
inline constexpr int warp_rows = tile_rows / warpgroup_warps;

/// What the scheduler tells a warpgroup of its part in a job.
struct alignas(16) Tile {
  static constexpr int no_more_jobs = -1;

  /// The job's blocks of keys: those that only other tiles need, its own, and again the others'.
  int blocks_before;
  int blocks;
  int blocks_after;
  /// Those of its 64 rows that it is for. None if the job has no tile for this warpgroup.
  int rows_end;
  /// What `begin_of` and `end_of` follow from.
  int first_key;
  int keys_end;
  int band_begin;
  int band_end;
  /// A multiple of a warp's rows.
  int rows_begin;
  /// As `sequence_at` takes it.
  int sequence;
  int batch;
  int head;
  /// Its first, in q and in the sequence.
  int row;
  int query;
  /// That row's offset in out.
  std::int64_t out;

  __device__ __forceinline__ bool has_warp(int warp) const {
    return warp * warp_rows >= rows_begin && warp * warp_rows < rows_end;
  }
  /// The keys that one of its rows keeps, counted from the start of its first block.
  __device__ __forceinline__ int begin_of(int own_row) const {
    return max(first_key, band_begin + own_row);
  }
  __device__ __forceinline__ int end_of(int own_row) const {
    return min(keys_end, band_end + own_row);
  }
};

/// ScoreScales says what `Transforms` is for.
template <class Element, int ShapeIndex, bool Transforms>
struct KernelConfig {
  using T = Element;
  static constexpr DType dtype = std::is_same_v<T, __half> ? DType::f16 : DType::bf16;
  static constexpr bool transforms = Transforms;
  static constexpr int head_size = kernel_shapes[ShapeIndex].head_size;
  static constexpr int block_keys = kernel_shapes[ShapeIndex].block_keys;
  static constexpr int warpgroups = kernel_shapes[ShapeIndex].warpgroups;
  static constexpr int query_stages = kernel_shapes[ShapeIndex].query_stages;
  static constexpr bool overlaps = kernel_shapes[ShapeIndex].overlaps;
  static constexpr bool adds_mask = kernel_shapes[ShapeIndex].adds_mask;
  static constexpr bool holds_q_in_registers = kernel_shapes[ShapeIndex].holds_q_in_registers;

  static constexpr int threads = (1 + warpgroups) * warpgroup_threads;
  static constexpr int consumer_warps = warpgroups * warpgroup_warps;
  static constexpr int producer_registers = warpgroups == 2 ? 40 : 32;
  static constexpr int consumer_registers = warpgroups == 2 ? 232 : (warpgroups == 3 ? 160 : 112);
  static constexpr int boxes = (head_size + box_columns - 1) / box_columns;

  /// A thread's wgmma fragments.
  using Scores = float[block_keys / 2];
  using Weights = std::uint32_t[block_keys / 16][4];
  using Totals = float[head_size / 2];

  struct Control {
    PipelineBarriers jobs;
    PipelineBarriers queries;
    PipelineBarriers keys;
    Tile tiles[4][warpgroups];
  };

  /// Blocks of k and of v, by turns.
  struct Keys {
    static constexpr int stages = kernel_shapes[ShapeIndex].key_stages;
    static constexpr int box_bytes = block_keys * box_row_bytes;
    static constexpr int stage_bytes = boxes * box_bytes;
    __device__ static unsigned char* buffers() { return dynamic_shared_memory(); }
    __device__ static PipelineBarriers& barriers() { return control().keys; }
  };

  static constexpr int queries_offset = Keys::stages * Keys::stage_bytes;
  struct Queries {
    static constexpr int stages = warpgroups * query_stages;
    static constexpr int box_bytes = tile_rows * box_row_bytes;
    static constexpr int stage_bytes = boxes * box_bytes;
    __device__ static unsigned char* buffers() { return dynamic_shared_memory() + queries_offset; }
    __device__ static PipelineBarriers& barriers() { return control().queries; }
  };

  struct Jobs {
    static constexpr int stages = std::extent_v<decltype(Control::tiles)>;
    __device__ static PipelineBarriers& barriers() { return control().jobs; }
  };

  /// Each warp's epilogue staging holds this many 8 x 8 matrices: four, where there is room.
  static constexpr int staging_offset = queries_offset + (Queries::stages * Queries::stage_bytes);
  static constexpr int staged_matrices = staging_offset < 224 * 1024 ? 4 : 2;
  static constexpr int staging_bytes = staged_matrices * 128;
  static constexpr int control_offset = staging_offset + (consumer_warps * staging_bytes);
  static constexpr int shared_bytes = control_offset + sizeof(Control);
  static_assert(shared_bytes <= hopper_sm_shared_bytes - reserved_shared_bytes);
  static_assert(Queries::stages <= max_stages);

  __device__ static Control& control() {
    return *reinterpret_cast<Control*>(dynamic_shared_memory() + control_offset);
  }

  /// The producer warp and the consumers pass it once the mbarriers are ready.
  /// There are two, as all threads that wait at a bar.sync must do so at one instruction.
  __device__ static NamedBarrier<32 * consumer_warps> consumers_start() { return {1 + warpgroups}; }
  __device__ static NamedBarrier<2 * 32> producer_start() { return {2 + warpgroups}; }

  /// Each warpgroup has stages of its own, so that none waits for another to finish with q.
  __device__ static Stage<Queries> query_stage(int warpgroup, unsigned use) {
    return {(warpgroup * query_stages) + static_cast<int>(use % query_stages),
            static_cast<int>(use / query_stages % 2)};
  }
};

/// A warp's arrival at a stage's `empty` barrier.
template <class Storage>
__device__ __forceinline__ void release(const Stage<Storage>& stage) {
  asm volatile(
      "{.reg .pred p; elect.sync _|p, 0xffffffff; @p mbarrier.arrive.shared::cta.b64 _, [%0];}" ::
          "r"(stage.empty().address)
      : "memory");
}

/// A value that all lanes hold, now known to be uniform: see `uniform_warp_index`.
__device__ __forceinline__ int uniform(int value) { return __shfl_sync(~0U, value, 0); }

}  // namespace gemmet::detail::cuda::kernels::hopper_attention

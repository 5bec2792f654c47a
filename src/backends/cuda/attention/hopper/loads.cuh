#pragma once

// The TMA loads that fill a stage.

#include "backends/cuda/attention/hopper/schedule.cuh"
#include "backends/cuda/sm90/tma_nd.cuh"

namespace gemmet::detail::cuda::kernels::hopper_attention {

/// Consecutive rows of one head, which one thread loads.
template <class Storage>
struct HeadRows {
  const HeadMap& array;
  int batch;
  int head;
  int row;

  __device__ __forceinline__ void load(const Stage<Storage>& stage) const {
    stage.full().arrive_expect_tx(Storage::stage_bytes);
#pragma unroll
    for (int i = 0; i < boxes; ++i) {
      box(i).load(stage.address() + (i * Storage::box_bytes), stage.full());
    }
  }

  __device__ __forceinline__ void prefetch() const {
#pragma unroll
    for (int i = 0; i < boxes; ++i) box(i).prefetch();
  }

  static constexpr int boxes = Storage::stage_bytes / Storage::box_bytes;
  __device__ __forceinline__ TmaBox4d box(int i) const {
    return {&array.map,
            {i * box_columns, row, min(head, array.last_head), min(batch, array.last_batch)}};
  }
};

/// A block of paged keys, in pieces that each lie in one page. Each lane of a warp loads one piece.
/// HeadMap says how its rows past the job's last key come to be zeros.
template <class Config>
class PagedBlock {
 public:
  __device__ __forceinline__ void look_up(const Params& params, const Job& job, int block) {
    const int key = job.first_row + (block * Config::block_keys) + place(params);
    if (place(params) < Config::block_keys && key + params.piece_rows > job.begin &&
        key < job.end) {
      const KeyPlace found = place_of(params.attention, Sequence{job.batch}, key);
      if (found.batch >= 0) {
        page_ = static_cast<int>(found.batch);
        rows_ = min(job.end - key, params.piece_rows);
        row_ = static_cast<int>(found.row);
      }
    }
    __syncwarp();
  }

  __device__ __forceinline__ void load(const Params& params, const HeadMap& array, const Job& job,
                                       const Stage<typename Config::Keys>& stage) const {
    if (elect_one()) stage.full().arrive_expect_tx(Config::Keys::stage_bytes);
    __syncwarp();
    if (place(params) >= Config::block_keys) return;
    const SharedAddress to = stage.address() + (place(params) * box_row_bytes);
    const int start =
        (page_ * array.page_step) + (job.key_head * array.head_step) + (row_ * array.row_step);
    int skipped = params.piece_rows - rows_;
    int offset = rows_ == 0 ? 0 : start - (skipped * array.row_step);
    // The array's very first piece is loaded whole. Masks, or else the redo, leave its rest out.
    if (offset < 0) {
      offset = start;
      skipped = 0;
    }
#pragma unroll
    for (int i = 0; i < Config::boxes; ++i) {
      const TmaBox4d box{&array.map, {i * box_columns, skipped, offset, 0}};
      box.load(to + (i * Config::Keys::box_bytes), stage.full());
    }
  }

 private:
  /// The piece's first row in the block.
  __device__ __forceinline__ static int place(const Params& params) {
    return static_cast<int>(threadIdx.x % 32) * params.piece_rows;
  }

  int page_ = 0;
  int rows_ = 0;
  int row_ = 0;
};

}  // namespace gemmet::detail::cuda::kernels::hopper_attention

#pragma once

// The TMA loads that fill a stage. A whole warp calls these.

#include "backends/cuda/attention/hopper/schedule.cuh"
#include "backends/cuda/sm90/tma_nd.cuh"

namespace gemmet::detail::cuda::kernels::hopper_attention {

/// Consecutive rows of one head.
template <class Storage>
struct HeadRows {
  const HeadMap& array;
  int batch;
  int head;
  int row;

  __device__ __forceinline__ void load(const Stage<Storage>& stage) const {
    if (elect_one()) {
      stage.full().arrive_expect_tx(Storage::stage_bytes);
#pragma unroll
      for (int i = 0; i < boxes; ++i) {
        box(i).load(stage.address() + (i * Storage::box_bytes), stage.full());
      }
    }
    __syncwarp();
  }

  /// The L2 cache is coherent, so this may precede the PDL wait.
  __device__ __forceinline__ void prefetch() const {
    if (elect_one()) {
#pragma unroll
      for (int i = 0; i < boxes; ++i) box(i).prefetch();
    }
    __syncwarp();
  }

  static constexpr int boxes = Storage::stage_bytes / Storage::box_bytes;
  __device__ __forceinline__ TmaBox4d box(int i) const {
    return {&array.map,
            {i * box_columns, row, min(head, array.last_head), min(batch, array.last_batch)}};
  }
};

/// A block of paged keys, in pieces that each lie in one page. A lane loads one piece. HeadMap says
/// how its rows past the job's last key come to be zeros.
template <class Config>
class PagedBlock {
 public:
  __device__ __forceinline__ PagedBlock(const Params& params, const Job& job, int block)
      : piece_rows_(params.piece_rows),
        place_(static_cast<int>(threadIdx.x % 32) * piece_rows_),
        head_(job.key_head) {
    const int key = job.first_row + (block * Config::block_keys) + place_;
    if (place_ < Config::block_keys && key + piece_rows_ > job.begin && key < job.end) {
      const KeyPlace found = place_of(params.attention, Sequence{job.batch}, key);
      if (found.batch >= 0) {
        page_ = static_cast<int>(found.batch);
        rows_ = min(job.end - key, piece_rows_);
        end_row_ = static_cast<int>(found.row) + rows_;
      }
    }
    __syncwarp();
  }

  __device__ __forceinline__ void load(const HeadMap& array,
                                       const Stage<typename Config::Keys>& stage) const {
    if (elect_one()) stage.full().arrive_expect_tx(Config::Keys::stage_bytes);
    __syncwarp();
    if (place_ < Config::block_keys) {
#pragma unroll
      for (int i = 0; i < Config::boxes; ++i) {
        const TmaBox5d box{&array.map,
                           {i * box_columns, piece_rows_ - rows_, end_row_,
                            min(head_, array.last_head), min(page_, array.last_batch)}};
        box.load(stage.address() + (i * Config::Keys::box_bytes) + (place_ * box_row_bytes),
                 stage.full());
      }
    }
    __syncwarp();
  }

 private:
  int piece_rows_;
  /// The piece's first row in the block.
  int place_;
  int head_;
  int page_ = 0;
  int rows_ = 0;
  int end_row_ = 0;
};

}  // namespace gemmet::detail::cuda::kernels::hopper_attention

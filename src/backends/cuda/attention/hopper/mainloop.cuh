#pragma once

// A consumer warpgroup's pass over a job's blocks of keys.

#include "backends/cuda/attention/hopper/softmax.cuh"
#include "backends/cuda/sm90/ping_pong.cuh"
#include "backends/cuda/sm90/wgmma_80_96.cuh"

namespace gemmet::detail::cuda::kernels::hopper_attention {

/// A wgmma descriptor whose lower word has been added to. Nothing carries into the upper.
__device__ __forceinline__ std::uint64_t advanced_descriptor(std::uint64_t first, unsigned by) {
  return (first >> 32U << 32U) | (static_cast<unsigned>(first) + by);
}

/// The descriptor of 16 columns of a stage of q or k.
template <class Rows, class Storage>
__device__ __forceinline__ std::uint64_t columns_at(SharedAddress stage, int step) {
  return advanced_descriptor(Rows::descriptor(stage, 0),
                             ((step / 4 * Storage::box_bytes) + (step % 4 * 32)) / 16);
}

/// A tile of q, as the A operand of the scores' product.
template <class Config>
class QueryOperand {
 public:
  __device__ __forceinline__ QueryOperand(const Stage<typename Config::Queries>& stage, int warp)
      : stage_(stage) {
    stage.full().wait(stage.phase);
    if constexpr (Config::holds_q_in_registers) {
      const int lane = static_cast<int>(threadIdx.x % 32);
#pragma unroll
      for (int step = 0; step < steps; ++step) {
        unsigned char* const box = stage.memory() + (step / 4 * Config::Queries::box_bytes);
        ldmatrix(fragments_[step],
                 shared_address(swizzled_vector(box, (warp * warp_rows) + (lane % 16),
                                                (step % 4 * 2) + (lane / 16))));
        fence_registers(fragments_[step]);
      }
    }
  }

  /// Issues s = q k^T, as one wgmma group.
  __device__ __forceinline__ void multiply(typename Config::Scores& s, SharedAddress k) const {
    using Rows = SharedOperand<Config::dtype, true>;
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < steps; ++step) {
      const std::uint64_t b = columns_at<Rows, typename Config::Keys>(k, step);
      if constexpr (Config::holds_q_in_registers) {
        wgmma_rs<Config::dtype, Rows>(s, fragments_[step], b, step > 0);
      } else {
        const std::uint64_t a = columns_at<Rows, typename Config::Queries>(stage_.address(), step);
        wgmma_ss<Rows, Rows>(s, a, b, step > 0);
      }
    }
    wgmma_commit();
  }

  /// After each product has completed. The stage is free as soon as none will read it.
  __device__ __forceinline__ void finish(bool is_first, bool is_last) const {
    if (Config::holds_q_in_registers ? is_first : is_last) release(stage_);
  }

 private:
  static constexpr int steps = Config::head_size / 16;

  Stage<typename Config::Queries> stage_;
  std::uint32_t fragments_[Config::holds_q_in_registers ? steps : 1][4];
};

/// The accumulators' layout is that of an A operand, so the weights never leave their registers.
template <class Config>
__device__ __forceinline__ void round_weights(typename Config::Weights& p,
                                              const typename Config::Scores& s) {
#pragma unroll
  for (int i = 0; i < Config::block_keys / 4; ++i) {
    p[i / 4][i % 4] = packed_pair<typename Config::T>(s[2 * i], s[(2 * i) + 1]);
  }
#pragma unroll
  for (auto& fragment : p) fence_registers(fragment);
}

/// Issues totals += p v, as one wgmma group.
template <class Config>
__device__ __forceinline__ void add_values(typename Config::Totals& totals,
                                           const typename Config::Weights& p, SharedAddress v) {
  using Columns = SharedOperand<Config::dtype, false>;
  constexpr int step_bytes = 16 * box_row_bytes;
  // The descriptor's leading offset is for boxes of 64 rows.
  constexpr unsigned taller_boxes = ((Config::block_keys - 64) * box_row_bytes / 16) << 16;
  wgmma_fence();
#pragma unroll
  for (int step = 0; step < Config::block_keys / 16; ++step) {
    const std::uint64_t b =
        advanced_descriptor(Columns::descriptor(v, 0), taller_boxes + (step * step_bytes / 16));
    wgmma_rs<Config::dtype, Columns>(totals, p[step], b, true);
  }
  wgmma_commit();
}

/// It carries over from job to job.
template <class Config>
class Mainloop {
 public:
  __device__ __forceinline__ Mainloop(const Params& params, int warpgroup, int warp)
      : params_(params),
        turns_(warpgroup, params.policy.ping_pongs),
        warpgroup_(warpgroup),
        warp_(warp) {}

  /// Passes over blocks that only other warpgroups need.
  __device__ __forceinline__ void skip(int blocks) {
#pragma unroll 1
    for (int block = 0; block < blocks; ++block) {
      turns_.wait();
      turns_.pass();
      release(keys_.wait());
      release(keys_.wait());
    }
  }

  /// `blocks` is the tile's, and positive.
  __device__ __forceinline__ void attend(const Tile& tile, int blocks,
                                         OnlineSoftmax<Config>& softmax,
                                         typename Config::Totals& totals) {
    Band band{tile, warp_};
    if constexpr (Config::adds_mask) {
      entries_.load(params_.mask, tile.batch, tile.head, tile.query + (warp_ * warp_rows),
                    -tile.first_key);
    }
    const QueryOperand<Config> q{Config::query_stage(warpgroup_, tiles_++), warp_};
    typename Config::Weights p;
    if constexpr (Config::overlaps) {
      weigh_block(q, band, true, blocks == 1, softmax, p);
#pragma unroll 1
      for (int left = blocks - 1; left > 0; --left) {
        overlapped_step(q, band, left == 1, softmax, p, totals);
      }
      add_block(totals, p);
    } else {
#pragma unroll 1
      for (int block = 0; block < blocks; ++block) {
        weigh_block(q, band, block == 0, block == blocks - 1, softmax, p);
        if (block > 0) softmax.rescale(totals);
        add_block(totals, p);
      }
    }
  }

 private:
  using Band = WarpBand<Config::block_keys>;

  __device__ __forceinline__ void weigh(OnlineSoftmax<Config>& softmax, Band& band,
                                        typename Config::Scores& s) {
    if constexpr (Config::adds_mask) {
      softmax.weigh(params_.mask, entries_, band, s);
    } else {
      softmax.weigh(params_.scales, band, s);
    }
    band.advance();
  }

  /// Once the scores' registers are free.
  __device__ __forceinline__ void load_next_entries(bool is_last) {
    if constexpr (Config::adds_mask) entries_.load_next(params_.mask, !is_last);
  }

  /// The next block's weights.
  __device__ __forceinline__ void weigh_block(const QueryOperand<Config>& q, Band& band,
                                              bool is_first, bool is_last,
                                              OnlineSoftmax<Config>& softmax,
                                              typename Config::Weights& p) {
    typename Config::Scores s;
    const auto k = keys_.wait();
    turns_.wait();
    q.multiply(s, k.address());
    turns_.pass();
    wgmma_wait<0>();
    fence_registers(s);
    release(k);
    q.finish(is_first, is_last);
    weigh(softmax, band, s);
    round_weights<Config>(p, s);
    load_next_entries(is_last);
  }

  __device__ __forceinline__ void add_block(typename Config::Totals& totals,
                                            const typename Config::Weights& p) {
    const auto v = keys_.wait();
    fence_registers(totals);
    add_values<Config>(totals, p, v.address());
    wgmma_wait<0>();
    fence_registers(totals);
    release(v);
  }

  /// Adds one block and weighs the next, whose softmax runs under the first's product.
  __device__ __forceinline__ void overlapped_step(const QueryOperand<Config>& q, Band& band,
                                                  bool is_last, OnlineSoftmax<Config>& softmax,
                                                  typename Config::Weights& p,
                                                  typename Config::Totals& totals) {
    typename Config::Scores s;
    const auto v = keys_.wait();
    const auto k = keys_.wait();
    fence_registers(totals);
    turns_.wait();
    q.multiply(s, k.address());
    add_values<Config>(totals, p, v.address());
    turns_.pass();
    wgmma_wait<1>();
    fence_registers(s);
    release(k);
    q.finish(false, is_last);
    weigh(softmax, band, s);
    fence_registers(s);
    wgmma_wait<0>();
    fence_registers(totals);
    release(v);
    round_weights<Config>(p, s);
    load_next_entries(is_last);
    softmax.rescale(totals);
  }

  const Params& params_;
  Pipeline<typename Config::Keys> keys_;
  PingPong<Config::warpgroups> turns_;
  MaskEntries<typename Config::T, Config::block_keys / 2> entries_;
  int warpgroup_;
  int warp_;
  unsigned tiles_ = 0;
};

}  // namespace gemmet::detail::cuda::kernels::hopper_attention

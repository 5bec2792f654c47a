#pragma once

// A consumer warpgroup's pass over a job's steps.

#include "backends/cuda/attention/backward/hopper/dq_sums.cuh"
#include "backends/cuda/attention/backward/hopper/products.cuh"
#include "backends/cuda/sm90/ping_pong.cuh"

namespace gemmet::detail::cuda::kernels::attention_backward {

/// Every lane has read the stage's statistics, and arrives for itself, as racecheck requires.
template <class Storage>
__device__ __forceinline__ void release_step(const Stage<Storage>& stage) {
  stage.empty().arrive();
}

/// What carries over from job to job.
template <class Config>
struct ConsumerState {
  PingPong<consumers> turns;
  /// Counted from the block's first consumer.
  int warp;
  Pipeline<typename Config::Own> own{};
  Pipeline<typename Config::Held> held{};
  Pipeline<typename Config::Brief> brief{};
  Pipeline<typename Config::Ds> ds{};
  unsigned fused_steps = 0;
};

template <class Config, int Gradient>
class Consumer {
 public:
  __device__ __forceinline__ Consumer(const TensorParams& params, const Job& job,
                                      ConsumerState<Config>& state)
      : params_(params),
        job_(job),
        state_(state),
        pairs_(params, job, state.warp * warp_rows, Config::is_fused || Config::has_options),
        step_{uniform(job.column), uniform(job.member)} {}

  __device__ __forceinline__ void run() {
    if (const int steps = uniform(job_.steps); steps > 0) {
      load_mask(step_);
      own_stage_ = state_.own.wait();
      const First first{own_stage_, 0, state_.warp};
      const Second second{own_stage_, 1, state_.warp};
      if constexpr (lags) {
        run_lagging(first, second, steps);
      } else {
#pragma unroll 1
        for (int i = 0; i < steps; ++i) run_step(first, second, i, steps);
      }
    }
    const int row = state_.warp * warp_rows;
    store_totals<T>(params_, is_joint ? dk : Gradient, job_, row, totals_);
    if constexpr (is_joint) store_totals<T>(params_, dv, job_, row, dv_totals_);
  }

 private:
  using T = typename Config::T;
  using Pairs = WarpPairs<T, tile_rows / 2>;
  using Held = Stage<typename Config::Held>;
  using Brief = Stage<typename Config::Brief>;
  static constexpr bool is_joint = Gradient == dk_and_dv;
  static constexpr bool has_spare_registers = Config::size * (is_joint ? 2 : 1) <= 128;
  /// Whether a step's sums run under the next step's exponentials.
  static constexpr bool lags = has_spare_registers && !Config::has_options;

  static constexpr bool holds_both = lags && !Config::is_fused;

  using First = OwnTile<Config, (lags || Config::size == narrow_fused_size) && !Config::adds_mask>;
  using Second = OwnTile<Config, holds_both>;

  __device__ __forceinline__ void find_statistics(const Held& held, const Brief& brief, int i) {
    if constexpr (Gradient != dq) {
      statistics_.tile = Config::statistics_in(held);
    } else if (i == 0) {
      statistics_.load(state_.warp < warpgroup_warps ? Config::statistics_in(held)
                                                     : Config::statistics_in(brief),
                       state_.warp % warpgroup_warps * warp_rows, Config::statistics);
    }
  }

  __device__ __forceinline__ void load_mask(Step step) {
    if constexpr (Config::adds_mask) {
      const PackedMask& packed = params_.packed_mask;
      entries_.load(packed, job_.batch, other_head(params_, job_, step),
                    job_.row + (state_.warp * warp_rows), packed.has_one_step ? 0 : step.column);
    }
  }

  __device__ __forceinline__ void load_next_mask(bool is_last) {
    Step next = step_;
    next.advance(params_.group.size(), tile_rows);
    load_mask(is_last ? step_ : next);
  }

  /// With no options but a packed mask.
  __device__ __forceinline__ void weigh(PairValues& s) const {
    if constexpr (Config::adds_mask) {
      pairs_.weigh(s, entries_, statistics_, step_);
    } else {
      pairs_.weigh(s, statistics_, step_);
    }
  }

  /// After ds has been shared, as the fence for that would wait for these stores.
  __device__ __forceinline__ void store_dmask(const PairValues& ds) const {
    if constexpr (Config::adds_mask) pairs_.template store_dmask<true>(ds, step_);
  }

  __device__ __forceinline__ void advance() {
    step_.advance(Gradient == dq ? 1 : params_.group.size(), tile_rows);
  }

  __device__ __forceinline__ void wait_for_totals() {
    wgmma_wait<0>();
    fence_registers(totals_);
    if constexpr (is_joint) fence_registers(dv_totals_);
  }

  /// The warpgroups take turns to issue all of a step's products, so one's exponentials also run
  /// under the other's products.
  __device__ __forceinline__ void run_lagging(const First& first, const Second& second, int steps) {
    PairFragments p = {};
    PairFragments ds = {};
    Held last_held;
    Brief last_brief;
    const auto add_last = [&] {
      wgmma_fence();
      if constexpr (is_joint) add_weighted<Config>(dv_totals_, p, last_brief.address());
      add_weighted<Config>(totals_, ds, last_held.address());
      wgmma_commit();
    };
    const auto release_last = [&] {
      release_step(last_held);
      if constexpr (is_joint) release_step(last_brief);
    };
#pragma unroll 1
    for (int i = 0; i < steps; ++i) {
      PairValues s;
      PairValues dp;
      const Held held = state_.held.wait();
      const Brief brief = state_.brief.wait();
      if (i == 0) {
        // The first step has none before it, and adds zeros.
        last_held = held;
        last_brief = brief;
      }
      find_statistics(held, brief, i);
      state_.turns.wait();
      first.multiply(s, held.address());
      wgmma_commit();
      second.multiply(dp, brief.address());
      wgmma_commit();
      add_last();
      state_.turns.pass();
      wgmma_wait<2>();
      fence_registers(s);
      weigh(s);
      wgmma_wait<1>();
      fence_registers(dp);
      Pairs::differentiate(dp, s, statistics_);
      wait_for_totals();
      if constexpr (!is_joint) release_step(brief);
      if (i == (holds_both ? 0 : steps - 1)) release(own_stage_);
      if (i > 0) release_last();
      if constexpr (is_joint) round_for_wgmma<T>(p, s);
      round_for_wgmma<T>(ds, dp);
      if constexpr (Config::has_dq_warpgroup) {
        const auto stage = state_.ds.acquire();
        share_ds(ds, stage.memory(), state_.warp);
        stage.full().arrive();
        store_dmask(dp);
        load_next_mask(i == steps - 1);
      }
      last_held = held;
      last_brief = brief;
      advance();
    }
    add_last();
    wait_for_totals();
    release_last();
  }

  __device__ __forceinline__ void run_step(const First& first, const Second& second, int i,
                                           int steps) {
    PairValues s;
    PairValues dp;
    PairFragments p;
    PairFragments ds;
    const Held held = state_.held.wait();
    if constexpr (Gradient != dv) {
      first.multiply(s, held.address());
      wgmma_commit();
    }
    const Brief brief = state_.brief.wait();
    if constexpr (Gradient == dv) {
      first.multiply(s, brief.address());
    } else {
      second.multiply(dp, brief.address());
    }
    wgmma_commit();
    find_statistics(held, brief, i);
    const auto release_operands = [&] {
      if (!is_joint) release_step(brief);
      if (!Config::is_fused && i == steps - 1) release(own_stage_);
    };

    constexpr bool waits_for_both = Config::has_options || Gradient == dv;
    wgmma_wait<waits_for_both ? 0 : 1>();
    fence_registers(s);
    if constexpr (waits_for_both) release_operands();
    if constexpr (Config::has_options) {
      fence_registers(dp);
      pairs_.weigh_with_options(s, dp, statistics_, step_);
    } else {
      weigh(s);
    }
    if constexpr (is_joint || Gradient == dv) round_for_wgmma<T>(p, s);
    if constexpr (is_joint) {
      wgmma_fence();
      add_weighted<Config>(dv_totals_, p, brief.address());
      wgmma_commit();
    }
    if constexpr (!waits_for_both) {
      wgmma_wait<is_joint ? 1 : 0>();
      fence_registers(dp);
      release_operands();
      Pairs::differentiate(dp, s, statistics_);
    }
    if constexpr (Gradient != dv) round_for_wgmma<T>(ds, dp);
    if constexpr (Config::is_fused) {
      add_to_dk_and_dq(dp, ds, held, brief, i == steps - 1);
    } else {
      wgmma_fence();
      add_weighted<Config>(totals_, Gradient == dv ? p : ds, held.address());
      wgmma_commit();
      wait_for_totals();
      if (is_joint) release_step(brief);
    }
    release_step(held);
    advance();
  }

  /// dq comes first, so that it is handed over under dk's product.
  __device__ __forceinline__ void add_to_dk_and_dq(const PairValues& unrounded, PairFragments& ds,
                                                   const Held& held, const Brief& brief,
                                                   bool is_last) {
    const int warpgroup = state_.warp / warpgroup_warps;
    const unsigned use = state_.fused_steps++;
    unsigned char* const boxes = Stage<typename Config::Ds>{static_cast<int>(use % 2)}.memory();
    share_ds(ds, boxes, state_.warp);
    store_dmask(unrounded);
    load_next_mask(is_last);
    NamedBarrier<consumer_threads>{1 + consumers}.sync();
    DqTotals dq_totals;
    multiply_keys<Config>(dq_totals, shared_address(boxes),
                          own_stage_.address() + (warpgroup * box_bytes));
    wgmma_commit();
    wgmma_fence();
    add_weighted<Config>(totals_, ds, held.address());
    wgmma_commit();
    wgmma_wait<1>();
    fence_registers(dq_totals);
    release_step(brief);
    if (is_last) release(own_stage_);
    deliver_dq<Config>(params_, job_, step_, use, state_.warp, dq_totals);
    wait_for_totals();
  }

  const TensorParams& params_;
  const Job& job_;
  ConsumerState<Config>& state_;
  Pairs pairs_;
  MaskEntries<T, tile_rows / 2> entries_;
  Step step_;
  Stage<typename Config::Own> own_stage_;
  std::conditional_t<Gradient == dq, RowStatistics, ColumnStatistics> statistics_;
  float totals_[Config::size / 2] = {};
  float dv_totals_[is_joint ? Config::size / 2 : 1] = {};
};

}  // namespace gemmet::detail::cuda::kernels::attention_backward

#pragma once

// A consumer warpgroup's main loop over the k blocks of one tile. The accumulators start at 0.

#include "backends/cuda/gemm/hopper/config.cuh"

namespace gemmet::detail::cuda::kernels::hopper {

/// A consumer warpgroup's end of the pipeline.
template <class Config>
class Consumer {
 public:
  __device__ __forceinline__ Consumer(const Params& params, const TileScheduler& work,
                                      int own_warpgroup)
      : warpgroup(own_warpgroup),
        pipeline_(make_pipeline<Config>(params)),
        has_unaligned_input_(Config::is_narrow && params.has_unaligned_input()),
        releases_(threadIdx.x % 32 < params.schedule.cluster_m),
        producer_rank_(params.schedule.cluster_m == 2 ? threadIdx.x % 32 : work.rank) {}

  __device__ __forceinline__ Stage<Config> wait() {
    const Stage<Config> stage = pipeline_.wait();
    // In the loader warps this fence would also wait for their later cp.async copies.
    if (has_unaligned_input_) fence_async_proxy();
    return stage;
  }
  /// With multicast both blocks' producers write to the stage, so lanes 0 and 1 tell one each.
  __device__ __forceinline__ void release(Stage<Config> stage) const {
    if (releases_) stage.empty().template arrive_remote<Config::arrivals_per_warp>(producer_rank_);
  }

  /// Passes over stages that another warpgroup consumes.
  __device__ __forceinline__ void skip(int stages) {
#pragma unroll 1
    for (int i = 0; i < stages; ++i) pipeline_.next();
  }

  /// A narrow tile keeps its last stage as the epilogue's scratch, and releases it afterwards.
  __device__ __forceinline__ void release_last(Stage<Config> stage) {
    if constexpr (Config::is_narrow) {
      kept = stage;
    } else {
      release(stage);
    }
  }

  const int warpgroup;
  Stage<Config> kept;

 private:
  Pipeline<Config> pipeline_;
  bool has_unaligned_input_;
  bool releases_;
  int producer_rank_;
};

/// Accumulates in the tensor cores, with one wgmma group in flight while it waits for the next
/// stage.
template <class A, class B, class Config>
__device__ __forceinline__ void mainloop_plain(
    typename Config::Accumulator (&acc)[Config::accumulators], Consumer<Config>& consumer,
    int k_blocks) {
  Stage<Config> previous;
#pragma unroll 1
  for (int k = 0; k < k_blocks; ++k) {
    const Stage<Config> stage = consumer.wait();
    wgmma_fence();
    wgmma_ss_tile<A, B>(acc, a_tile(stage, consumer.warpgroup), b_tile(stage), k > 0);
    wgmma_commit();
    wgmma_wait<1>();
    if (k > 0) consumer.release(previous);
    previous = stage;
  }
  wgmma_wait<0>();
  fence_registers(acc);
  consumer.release_last(previous);
}

/// The tensor cores accumulate FP8 with only 14 bits, so each k block's partial result is promoted
/// to f32 accumulators on the CUDA cores.
template <class A, class B, class Config>
__device__ __forceinline__ void mainloop_fp8(float (&acc)[Config::accumulators],
                                             Consumer<Config>& consumer, int k_blocks) {
  float partial[Config::accumulators] = {};
#pragma unroll 1
  for (int k = 0; k < k_blocks; ++k) {
    const Stage<Config> stage = consumer.wait();
    wgmma_fence();
    wgmma_ss_tile<A, B>(partial, a_tile(stage, consumer.warpgroup), b_tile(stage), false);
    wgmma_commit();
    wgmma_wait<0>();
    fence_registers(partial);
    k + 1 < k_blocks ? consumer.release(stage) : consumer.release_last(stage);
#pragma unroll
    for (int i = 0; i < Config::accumulators; ++i) acc[i] += partial[i];
  }
}

/// A k block comes as three stages: the low, high and middle parts of both inputs. Six of their
/// nine products show in an f32.
///
/// The tensor cores round toward zero, which would bias a long sum, so high x high is promoted to
/// the CUDA cores at every k block. That addition's rounding error seeds the next wgmma, as in
/// compensated summation, so the error does not grow with k. The other five products are 2^-8 as
/// large, and are promoted less often.
template <class A, class B, class Config>
__device__ __forceinline__ void mainloop_bf16x3(float (&acc)[Config::accumulators],
                                                Consumer<Config>& consumer, int k_blocks) {
  constexpr int promotion_interval = 16;
  float main[Config::accumulators] = {};
  float corrections[Config::accumulators] = {};
  const auto multiply = [&](auto& d, Stage<Config> a, Stage<Config> b, bool accumulate = true) {
    wgmma_ss_tile<A, B>(d, a_tile(a, consumer.warpgroup), b_tile(b), accumulate);
  };
#pragma unroll 1
  for (int remaining = k_blocks; remaining > 0; remaining -= promotion_interval) {
    Stage<Config> high;
    Stage<Config> middle;
#pragma unroll 1
    for (int k = 0; k < min(remaining, promotion_interval); ++k) {
      const Stage<Config> low = consumer.wait();
      const Stage<Config> next_high = consumer.wait();
      wgmma_fence();
      multiply(main, next_high, next_high);
      wgmma_commit();
      wgmma_wait<1>();
      if (k > 0) {
        consumer.release(high);
        consumer.release(middle);
      }
      high = next_high;
      wgmma_fence();
      multiply(corrections, low, high, k > 0);
      multiply(corrections, high, low);
      wgmma_commit();
      middle = consumer.wait();
      wgmma_fence();
      multiply(corrections, middle, middle);
      multiply(corrections, middle, high);
      multiply(corrections, high, middle);
      wgmma_commit();
      wgmma_wait<1>();
      fence_registers(main);
      consumer.release(low);
#pragma unroll
      for (int i = 0; i < Config::accumulators; ++i) {
        // An infinity or a NaN stays in `main`.
        const float promoted = (acc[i] + main[i]) - acc[i];
        if (isfinite(promoted)) {
          acc[i] += promoted;
          main[i] -= promoted;
        }
      }
      fence_registers(main);
    }
    wgmma_wait<0>();
    fence_registers(corrections);
    consumer.release(high);
    consumer.release(middle);
    // An infinity times a small part can be NaN or of either sign. high x high has it right.
#pragma unroll
    for (int i = 0; i < Config::accumulators; ++i)
      main[i] += isfinite(corrections[i]) ? corrections[i] : 0;
  }
#pragma unroll
  for (int i = 0; i < Config::accumulators; ++i) acc[i] += main[i];
}

/// `use(A{}, B{})`, with the SharedOperands of two 16-bit inputs.
template <DType Type, class Use>
__device__ __forceinline__ void with_layouts(const Params& params, Use use) {
  const auto with_a = [&](auto a) {
    if (params.b.is_k_major) return use(a, SharedOperand<Type, true>{});
    use(a, SharedOperand<Type, false>{});
  };
  if (params.a.is_k_major) return with_a(SharedOperand<Type, true>{});
  with_a(SharedOperand<Type, false>{});
}

/// wgmma encodes its dtypes and layouts, so each combination has a loop of its own. One is chosen
/// at run time, so that they share one copy of the much longer epilogue.
template <class Config>
__device__ __forceinline__ void mainloop(typename Config::Accumulator (&acc)[Config::accumulators],
                                         const Params& params, Consumer<Config>& consumer,
                                         int k_blocks) {
  if constexpr (Config::kind == MmaKind::half) {
    const auto run = [&](auto a, auto b) {
      mainloop_plain<decltype(a), decltype(b)>(acc, consumer, k_blocks);
    };
    if (params.a.dtype == DType::f16) return with_layouts<DType::f16>(params, run);
    with_layouts<DType::bf16>(params, run);
  } else if constexpr (Config::kind == MmaKind::bf16x3) {
    with_layouts<DType::bf16>(params, [&](auto a, auto b) {
      mainloop_bf16x3<decltype(a), decltype(b)>(acc, consumer, k_blocks);
    });
  } else if constexpr (Config::kind == MmaKind::fp8) {
    using E4M3 = SharedOperand<DType::f8_e4m3, true>;
    using E5M2 = SharedOperand<DType::f8_e5m2, true>;
    const auto with_a = [&](auto a) {
      using A = decltype(a);
      if (params.b.dtype == E4M3::dtype) return mainloop_fp8<A, E4M3>(acc, consumer, k_blocks);
      mainloop_fp8<A, E5M2>(acc, consumer, k_blocks);
    };
    if (params.a.dtype == E4M3::dtype) return with_a(E4M3{});
    with_a(E5M2{});
  } else {
    using I8 = SharedOperand<DType::i8, true>;
    mainloop_plain<I8, I8>(acc, consumer, k_blocks);
  }
}

}  // namespace gemmet::detail::cuda::kernels::hopper

#pragma once

// The epilogue of ping_pong.cu. Each warp takes its accumulators through its StoreRing, one box at
// a time. All boxes pass through the first one's registers, and so run one copy of the code. Among
// other kernels that code comes from DRAM, and unrolled it took 10 us to fetch.

#include "backends/cuda/common/any_real.cuh"
#include "backends/cuda/gemm/hopper/gelu.cuh"
#include "backends/cuda/gemm/hopper/stores.cuh"
#include "backends/cuda/sm90/store_ring.cuh"

namespace gemmet::detail::cuda::kernels::hopper {

/// So that a quad reads its columns as vectors, with no bank conflict.
__device__ __forceinline__ int bias_place(int column) {
  return (column & ~15) + (column / 2 % 4 * 4) + (column / 8 % 2 * 2) + (column % 2);
}

/// One warp's part of one tile: 16 rows of each half that its warpgroup has.
template <class Config>
class BoxEpilogue {
 public:
  using Ring = typename Config::Ring;
  using Accumulators = typename Config::Accumulators;

  __device__ __forceinline__ BoxEpilogue(const Params& params, Coord origin, int warp, Ring& ring)
      : params_(params),
        ring_(ring),
        first_{origin.batch, origin.row + (warp % (Config::consumer_warps / Config::halves) * 16),
               origin.column},
        boxes_(first_.row + wgmma_m < params.m ? Config::halves * across
                                               : (first_.row < params.m ? across : 0)),
        bias_(Config::shared().bias[warp / warpgroup_warps] + (threadIdx.x % 4 * 4)) {}

  __device__ __forceinline__ static bool has_residual(const Params& params) {
    return Config::takes_residual && params.arrays[residual].data != nullptr;
  }

  /// The boxes that `fetch_residual` is to be called for, before `finish`.
  __device__ __forceinline__ int residual_boxes() const {
    return has_residual(params_) ? boxes_ : 0;
  }

  /// Into the ring, or if that is full into the L2 cache.
  __device__ __forceinline__ void fetch_residual(int box) const {
    if constexpr (Config::takes_residual) {
      if (box < Ring::slots) return ring_.fetch(box, of_residual(box));
      if (elect_one()) of_residual(box).prefetch();
    }
  }

  /// A lone warp waits out every branch, and they took most of a box's time. So the usual
  /// epilogues have loops of their own, in which the dtype and the activation are constants.
  __device__ __forceinline__ void finish(const Accumulators& acc, float alpha) const {
    if (boxes_ == 0) return;
    const ActivationKind kind = params_.activation;
    Box values;
    scale_and_shift<0>(values, acc, alpha);
    const auto in_either_dtype = [&](auto activate) {
      if (params_.out_dtype == DType::f16) return run(values, acc, alpha, DType::f16, activate);
      run(values, acc, alpha, DType::bf16, activate);
    };
    if (kind == ActivationKind::identity) {
      in_either_dtype([](Box& /*box*/) {});
    } else if (kind == ActivationKind::gelu || kind == ActivationKind::gelu_tanh) {
      in_either_dtype([&](Box& box) { gelu_for_16_bits(params_.gelu, box); });
    } else {
      const auto parameter = static_cast<float>(params_.activation_parameter);
      run(values, acc, alpha, params_.out_dtype, [&](Box& box) {
        if (kind == ActivationKind::relu) {
          return activate_each<ActivationKind::relu, true>(box, box_values, parameter, box);
        }
        if (kind == ActivationKind::gelu || kind == ActivationKind::gelu_tanh)
          __builtin_unreachable();
        activate_all<true>(kind, parameter, box, box_values, box);
      });
    }
  }

 private:
  static constexpr int across = Config::block_n / 64;
  /// A thread's values of one box.
  static constexpr int box_values = 32;
  using Box = float[box_values];

  __device__ __forceinline__ TmaBox place_of(const CUtensorMap& map, int box) const {
    const bool is_lower = Config::halves == 2 && box >= across;
    return {&map, first_.column + (64 * (is_lower ? box - across : box)),
            first_.row + (is_lower ? wgmma_m : 0), first_.batch};
  }
  __device__ __forceinline__ TmaBox of_residual(int box) const {
    TmaBox place = place_of(params_.residual_map, box);
    if (params_.arrays[residual].batch_stride == 0) place.batch = 0;
    return place;
  }

  /// values = alpha * one box's accumulators + bias.
  template <int Index>
  __device__ __forceinline__ void scale_and_shift(Box& values, const Accumulators& acc,
                                                  float alpha) const {
    const float* const from = acc[Index / across] + (Index % across * box_values);
#pragma unroll
    for (int i = 0; i < box_values; i += 8) {
      const float4 four = *reinterpret_cast<const float4*>(bias_ + (Index % across * 64) + (2 * i));
      const float columns[4] = {four.x, four.y, four.z, four.w};
#pragma unroll
      for (int j = 0; j < 8; ++j) {
        asm volatile("fma.rn.f32 %0, %1, %2, %3;"
                     : "=f"(values[i + j])
                     : "f"(from[i + j]), "f"(alpha), "f"(columns[(j / 4 * 2) + (j % 2)]));
      }
    }
  }

  /// The same for one of `Count` boxes. Registers cannot be indexed at run time, so a tree of
  /// branches finds them, and the volatile above keeps that from becoming selects.
  template <int First, int Count>
  __device__ __forceinline__ void take(Box& values, const Accumulators& acc, float alpha,
                                       int box) const {
    if constexpr (Count > 1) {
      constexpr int lower = Count / 2;
      if (box < First + lower) return take<First, lower>(values, acc, alpha, box);
      take<First + lower, Count - lower>(values, acc, alpha, box);
    } else {
      scale_and_shift<First>(values, acc, alpha);
    }
  }

  __device__ __forceinline__ void add_residual(Box& values, DType dtype, int box) const {
    const auto add = [&](DType known) {
      ring_.for_each_addend([&](int first_pair, const std::uint32_t(&words)[4]) {
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          values[(2 * first_pair) + i] += real_of(words[i / 2] >> (i % 2 * 16), known);
        }
      });
    };
    dtype == DType::f16 ? add(DType::f16) : add(DType::bf16);
    // The previous box's slot is free by now.
    if (const int later = box + Ring::slots - 1;
        Config::halves * across > Ring::slots && box > 0 && later < boxes_) {
      ring_.fetch(Ring::slots - 1, of_residual(later));
    }
  }

  /// `values` are the first box's.
  template <class Activate>
  __device__ __forceinline__ void run(Box& values, const Accumulators& acc, float alpha,
                                      DType dtype, const Activate& activate) const {
    [[maybe_unused]] const bool adds = has_residual(params_);
    const bool keeps = params_.arrays[preactivation].data != nullptr;
#pragma unroll 1
    for (int box = 0;;) {
      const auto store = [&](const CUtensorMap& map) {
        std::uint32_t pairs[box_values / 2];
        pack(values, dtype, pairs);
        ring_.store(pairs, place_of(map, box));
      };
      if constexpr (Config::takes_residual) {
        if (adds || keeps)
          adds ? add_residual(values, dtype, box) : store(params_.preactivation_map);
      } else if (!Config::is_skewed && keeps) {
        store(params_.preactivation_map);
      }
      activate(values);
      store(params_.out_map);
      if (++box == boxes_) return;
      take<1, (Config::halves * across) - 1>(values, acc, alpha, box);
    }
  }

  const Params& params_;
  Ring& ring_;
  Coord first_;
  /// Those past out's last row are left out.
  int boxes_;
  /// This thread's first.
  const float* bias_;
};

}  // namespace gemmet::detail::cuda::kernels::hopper

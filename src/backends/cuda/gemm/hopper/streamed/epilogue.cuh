#pragma once

// The end of a tile. The warps' partial sums meet in the stage that was last multiplied, and each
// block of a cluster adds up and stores its part of the tile's results. The next kernel waits for
// this, so all that can be done before the tile's first step is.

#include "backends/cuda/common/nest.hpp"
#include "backends/cuda/common/numbers.cuh"
#include "backends/cuda/common/ptx.cuh"
#include "backends/cuda/gemm/hopper/streamed/share.cuh"
#include "backends/cuda/sm90/cluster.cuh"
#include "core/activation_math.hpp"

namespace gemmet::detail::cuda::kernels::streamed {

/// Lays them out as [warp along k][row][line]. In mma.m16n8k16, lane 4 * group + part holds lines
/// group and group + 8 of rows 2 * part and 2 * part + 1.
template <int RowTiles>
__device__ __forceinline__ void store_partial_sums(const Params& params, unsigned sums,
                                                   const float (&acc)[RowTiles][4]) {
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  const int first_row = ((warp & ((1 << params.k_warps_log) - 1)) * params.rows) + (2 * (lane % 4));
  const unsigned pitch = opaque(4 * params.sums_pitch());
  const unsigned own = opaque(sums + (first_row * pitch) +
                              (4 * (((warp >> params.k_warps_log) * warp_lines) + (lane / 4))));
#pragma unroll
  for (int i = 0; i < 4 * RowTiles; ++i) {
    const int row = (i / 4 * 8) + (i % 2);
    asm volatile("{.reg .pred p; setp.gt.s32 p, %2, %3; @p st.shared.f32 [%0], %1;}" ::"r"(
                     own + (row * pitch) + (i / 2 % 2 * 32)),
                 "f"(acc[i / 4][i % 4]), "r"(params.rows - (2 * (lane % 4))), "r"(row)
                 : "memory");
  }
}

/// Waits until the whole cluster has stored its partial sums.
__device__ __forceinline__ void share_partial_sums(const Params& params) {
  params.splits_log == 0 ? sync_consumers() : sm90::cluster_sync_shared();
}

/// A thread's neighbouring results in one row of a tile. `turn` counts the thread's quads.
template <class T, bool IsInOrder>
class Quad {
 public:
  __device__ __forceinline__ Quad(const Params& params, const Share& share, int tile, int turn) {
    const int items = params.rows * params.tile_quads.size();
    const int each = (items + (1 << params.splits_log) - 1) >> params.splits_log;
    const int end = min((share.split + 1) * each, items);
    int row = (share.split * each) + (turn * block_threads) + threadIdx.x;
    const bool exists = row < end;
    is_last_ = row + block_threads >= end;
    const int own = quad * params.tile_quads.divmod(row);
    const int output = (tile * params.tile_outputs()) + own;
    count_ = exists ? params.outputs - output : 0;
    // With a gate, each warp has 8 lines of the first matrix and then the same 8 of the second.
    sum_ = opaque(4 * ((row * params.sums_pitch()) + own + (params.is_gated ? own & ~7 : 0)));

    const Addends<std::int64_t> at = advanced(
        advanced(Addends<std::int64_t>{}, params.row_strides, row), params.output_strides, output);
    const Addends<void*>& data = params.epilogue.data;
    const auto add = [&](float(&sums)[quad], float factor, const void* addend, std::int64_t first,
                         std::int64_t stride) {
      if (addend == nullptr) return;
      float values[quad];
#pragma unroll
      for (int i = 0; i < quad; ++i) {
        values[i] = i < count_ ? load_real<T>(addend, first + (i * stride), params.is_wide) : 0;
      }
#pragma unroll
      for (int i = 0; i < quad; ++i) sums[i] += factor * values[i];
    };
    const auto beta = value_of<float>(params.epilogue.beta);
    if constexpr (IsInOrder) {
      // Adding -0 changes no sum, as if an absent addend had been skipped.
#pragma unroll
      for (int i = 0; i < quad; ++i) first_[i] = second_[i] = previous_[i] = -0.0F;
      add(previous_, 1, beta != 0 ? data.out : nullptr, at.out, params.output_strides.out);
      beta_ = beta != 0 ? beta : 0;
    } else {
      add(first_, beta, beta != 0 ? data.out : nullptr, at.out, params.output_strides.out);
    }
    add(first_, 1, data.bias, at.bias, params.output_strides.bias);
    add(second_, 1, data.residual, at.residual, params.output_strides.residual);
    out_ = static_cast<char*>(data.out) + (at.out * (params.is_wide ? 4 : 2));
  }

  __device__ __forceinline__ bool is_last() const { return is_last_; }

  /// `sums` is the shared address of the partial sums, in each block of the cluster.
  __device__ __forceinline__ void finish(const Params& params, unsigned sums, float alpha) {
    if (count_ <= 0) return;
    add_sums(params, sums + sum_, alpha, first_);
    if (params.is_gated) add_sums(params, sums + sum_ + (4 * warp_lines / 2), alpha, second_);
#pragma unroll
    for (int i = 0; i < quad; ++i)
      first_[i] += params.is_gated ? (IsInOrder ? -0.0F : 0.0F) : second_[i];
    if (const Epilogue& epilogue = params.epilogue;
        epilogue.activation != ActivationKind::identity) {
      const auto parameter = static_cast<float>(epilogue.parameter);
      if (IsInOrder && !params.is_wide) {
        activate_all<true>(epilogue.activation, parameter, first_, quad, first_);
      } else {
        activate_all(epilogue.activation, parameter, first_, quad, first_);
      }
    }
#pragma unroll
    for (int i = 0; i < quad; ++i) first_[i] *= params.is_gated ? second_[i] : 1;
    params.is_wide ? store<float>(params) : store<T>(params);
  }

 private:
  /// In a fixed order.
  __device__ __forceinline__ void add_sums(const Params& params, unsigned address, float alpha,
                                           float (&to)[quad]) const {
    if constexpr (IsInOrder) {
      const auto sums = *static_cast<const Chunk<float, quad>*>(__cvta_shared_to_generic(address));
#pragma unroll
      for (int i = 0; i < quad; ++i)
        to[i] += fmaf(beta_, previous_[i], fmaf(alpha, sums.values[i], 0));
      return;
    }
    const int warps = 1 << params.k_warps_log;
    const int warp_bytes = 4 * params.rows * params.sums_pitch();
    float4 total{};
    const auto add = [&](float4 part) {
      total = {total.x + part.x, total.y + part.y, total.z + part.z, total.w + part.w};
    };
    if (params.splits_log == 0) {
#pragma unroll
      for (int warp = 0; warp < 1 << warps_log; ++warp) {
        const void* const part = __cvta_shared_to_generic(address + (warp * warp_bytes));
        add(warp < warps ? *static_cast<const float4*>(part) : float4{});
      }
    } else {
#pragma unroll 4
      for (int part = 0; part < warps << params.splits_log; ++part) {
        add(sm90::load_remote(part >> params.k_warps_log,
                              address + ((part & (warps - 1)) * warp_bytes)));
      }
    }
    const float sums[quad] = {total.x, total.y, total.z, total.w};
#pragma unroll
    for (int i = 0; i < quad; ++i) to[i] += alpha * sums[i];
  }

  template <class Out>
  __device__ __forceinline__ void store(const Params& params) const {
#pragma unroll
    for (int i = 0; i < quad; ++i) {
      if (i >= count_) continue;
      reinterpret_cast<Out*>(out_)[i * params.output_strides.out] = static_cast<Out>(first_[i]);
    }
  }

  /// At first the addends.
  float first_[quad] = {};
  float second_[quad] = {};
  /// In order, beta times out is added by itself.
  float previous_[quad] = {};
  float beta_ = 0;
  char* out_;
  /// The offset among one warp's partial sums.
  unsigned sum_;
  /// The outputs from its first on.
  int count_;
  bool is_last_;
};

}  // namespace gemmet::detail::cuda::kernels::streamed

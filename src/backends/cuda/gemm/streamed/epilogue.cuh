#pragma once

// The end of a tile. The warps' partial sums meet in the stage that was last multiplied, and each
// block of a cluster adds up and stores its part of the tile's results.

#include "backends/cuda/common/any_real.cuh"
#include "backends/cuda/common/nest.hpp"
#include "backends/cuda/common/ptx.cuh"
#include "backends/cuda/gemm/streamed/share.cuh"
#include "backends/cuda/sm90/cluster.cuh"

namespace gemmet::detail::cuda::kernels::streamed {

/// Lays them out as [warp along k][row][line]. In mma.m16n8k16, lane 4 * quad + part holds lines
/// quad and quad + 8 of rows 2 * part and 2 * part + 1.
template <int RowTiles>
__device__ __forceinline__ void store_partial_sums(const Params& params, float* sums,
                                                   const float (&acc)[RowTiles][4]) {
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  float* const own =
      sums + ((warp & ((1 << params.k_warps_log) - 1)) * params.rows * params.sums_pitch()) +
      ((warp >> params.k_warps_log) * warp_lines) + (lane / 4);
#pragma unroll
  for (int i = 0; i < 4 * RowTiles; ++i) {
    const int row = (i / 4 * 8) + (2 * (lane % 4)) + (i % 2);
    if (row < params.rows) own[(row * params.sums_pitch()) + (i / 2 % 2 * 8)] = acc[i / 4][i % 4];
  }
}

/// Waits until the whole cluster has stored its partial sums.
__device__ __forceinline__ void share_partial_sums([[maybe_unused]] const Params& params) {
#if __CUDA_ARCH__ >= 900
  if (params.splits_log > 0) {
#if (100 * __CUDACC_VER_MAJOR__) + __CUDACC_VER_MINOR__ >= 1208
    // These fences are for shared memory alone. The barrier's own takes a round trip to L2.
    asm volatile("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
    sm90::cluster_arrive();
    return sm90::cluster_wait();
#else
    return sm90::cluster_sync();
#endif
  }
#endif
  sync_workers();
}

/// A thread's next `Count` results of a tile. The constructor finds their places and issues the
/// addends' loads, so a batch that is made before a tile's first step has little to do at its end.
template <int Count>
class Batch {
 public:
  __device__ __forceinline__ Batch(const Params& params, const Share& share, int tile, int index) {
    const int items = params.rows * params.tile_outputs.size();
    const int each = (items + (1 << params.splits_log) - 1) >> params.splits_log;
    const int end = min((share.split + 1) * each, items);
    int item = (share.split * each) + (index * Count * block_threads) + threadIdx.x;
    const Addends<void*>& data = params.epilogue.data;
#pragma unroll
    for (int i = 0; i < Count; ++i, item += block_threads) {
      int row = item;
      const int own = params.tile_outputs.divmod(row);
      const int output = (tile * params.tile_outputs.size()) + own;
      const bool exists = item < end && output < params.outputs;
      const Addends<std::int64_t> at =
          advanced(advanced(Addends<std::int64_t>{}, params.row_strides, row),
                   params.output_strides, output);
      const auto load = [&](const void* addend, std::int64_t offset) {
        return exists && addend != nullptr ? load_bits(addend, offset, params.out_dtype) : 0;
      };
      bias_[i] = load(data.bias, at.bias);
      residual_[i] = load(data.residual, at.residual);
      out_[i] = at.out;
      sum_[i] = opaque(exists ? 4 * ((row * params.sums_pitch()) + line_of(params, own)) : -1);
    }
    is_last_ = item >= end;
  }

  __device__ __forceinline__ bool is_last() const { return is_last_; }

  /// `sums` is the shared address of the partial sums, in each block of the cluster.
  __device__ __forceinline__ void finish(const Params& params, unsigned sums, float alpha,
                                         float beta) const {
    float first[Count] = {};
    float second[Count] = {};
    add_up(params, sums, first, second);
    const Epilogue& epilogue = params.epilogue;
    const DType dtype = params.out_dtype;
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      first[i] *= alpha;
      if (beta != 0 && sum_[i] >= 0) {
        first[i] += beta * real_of(load_bits(epilogue.data.out, out_[i], dtype), dtype);
      }
      first[i] += real_of(bias_[i], dtype);
      second[i] = (alpha * second[i]) + real_of(residual_[i], dtype);
      if (!params.is_gated) first[i] += real_of(residual_[i], dtype);
    }
    if (epilogue.activation != ActivationKind::identity) {
      activate_all(epilogue.activation, static_cast<float>(epilogue.parameter), first, Count,
                   first);
    }
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      if (sum_[i] < 0) continue;
      store_real(epilogue.data.out, out_[i], dtype,
                 params.is_gated ? first[i] * second[i] : first[i]);
    }
  }

 private:
  __device__ __forceinline__ static float load_remote(unsigned address,
                                                      [[maybe_unused]] int block) {
    float sum = 0;
#if __CUDA_ARCH__ >= 900
    asm volatile("ld.shared::cluster.f32 %0, [%1];"
                 : "=f"(sum)
                 : "r"(sm90::map_to_rank(address, block)));
#endif
    return sum;
  }

  __device__ __forceinline__ void add_up(const Params& params, unsigned sums, float (&first)[Count],
                                         float (&second)[Count]) const {
    const int part_bytes = 4 * params.rows * params.sums_pitch();
    const auto over_parts = [&](const auto& load) {
#pragma unroll 4
      for (int part = 0; part < 1 << (params.splits_log + params.k_warps_log); ++part) {
        const unsigned of_warp = sums + ((part & ((1 << params.k_warps_log) - 1)) * part_bytes);
        const int block = part >> params.k_warps_log;
#pragma unroll
        for (int i = 0; i < Count; ++i) {
          first[i] += sum_[i] >= 0 ? load(of_warp + sum_[i], block) : 0;
          second[i] += sum_[i] >= 0 && params.is_gated ? load(of_warp + sum_[i] + 32, block) : 0;
        }
      }
    };
    if (params.splits_log > 0) return over_parts(load_remote);
    over_parts([](unsigned address, int /*block*/) {
      return *static_cast<const float*>(__cvta_shared_to_generic(address));
    });
  }

  std::int64_t out_[Count];
  /// The offset among one warp's partial sums, or -1 if there is no such result.
  int sum_[Count];
  std::uint32_t bias_[Count];
  std::uint32_t residual_[Count];
  bool is_last_;
};

}  // namespace gemmet::detail::cuda::kernels::streamed

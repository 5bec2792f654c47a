#pragma once

// The end of a tile. The warps' partial sums meet in the stage that was last multiplied, and each
// block of a cluster adds up and stores its part of the tile's results.

#include "backends/cuda/common/any_real.cuh"
#include "backends/cuda/common/nest.hpp"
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

/// A thread's next `Count` results of a tile. The constructor issues the addends' loads, so a batch
/// that is made before the tile's first step does not wait for them at its end.
template <int Count>
class Batch {
 public:
  __device__ __forceinline__ Batch(const Params& params, const Share& share, int tile, int index) {
    const int items = params.rows * params.tile_outputs.size();
    const int each = (items + (1 << params.splits_log) - 1) >> params.splits_log;
    first_item_ = (share.split * each) + (index * Count * block_threads) + threadIdx.x;
    end_ = min((share.split + 1) * each, items);
    first_output_ = tile * params.tile_outputs.size();
    const Addends<void*>& data = params.epilogue.data;
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const Place place = place_of(params, i);
      const auto load = [&](const void* addend, std::int64_t at) {
        return place.exists && addend != nullptr ? load_bits(addend, at, params.out_dtype) : 0;
      };
      bias_[i] = load(data.bias, place.offsets.bias);
      residual_[i] = load(data.residual, place.offsets.residual);
    }
  }

  __device__ __forceinline__ bool is_last() const {
    return first_item_ + (Count * block_threads) >= end_;
  }

  /// `sums` is the shared address of the partial sums, in each block of the cluster.
  __device__ __forceinline__ void finish(const Params& params, unsigned sums) const {
    if (first_item_ >= end_) return;
    float first[Count] = {};
    float second[Count] = {};
    add_up(params, sums, first, second);
    const Epilogue& epilogue = params.epilogue;
    const DType dtype = params.out_dtype;
    const auto alpha = value_of<float>(epilogue.alpha);
    const auto beta = value_of<float>(epilogue.beta);
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      first[i] *= alpha;
      if (const Place place = place_of(params, i); beta != 0 && place.exists) {
        first[i] += beta * real_of(load_bits(epilogue.data.out, place.offsets.out, dtype), dtype);
      }
      first[i] += real_of(bias_[i], dtype);
      second[i] = (alpha * second[i]) + real_of(residual_[i], dtype);
      if (!params.is_gated) first[i] += real_of(residual_[i], dtype);
    }
    activate_all(epilogue.activation, static_cast<float>(epilogue.parameter), first, Count, first);
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      if (const Place place = place_of(params, i); place.exists) {
        store_real(epilogue.data.out, place.offsets.out, dtype,
                   params.is_gated ? first[i] * second[i] : first[i]);
      }
    }
  }

 private:
  struct Place {
    Addends<std::int64_t> offsets;
    /// Among one warp's partial sums, in bytes.
    unsigned sum;
    bool exists;
  };

  __device__ __forceinline__ Place place_of(const Params& params, int i) const {
    const int item = first_item_ + (i * block_threads);
    int row = item;
    const int own = params.tile_outputs.divmod(row);
    const int output = first_output_ + own;
    return {advanced(advanced({}, params.row_strides, row), params.output_strides, output),
            4U * ((row * params.sums_pitch()) + line_of(params, own)),
            item < end_ && output < params.outputs};
  }

  __device__ __forceinline__ static float load_sum(unsigned address, [[maybe_unused]] int block) {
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
    const auto over_parts = [&](const auto& load) {
#pragma unroll 4
      for (int part = 0; part < 1 << (params.splits_log + params.k_warps_log); ++part) {
        const unsigned of_warp = sums + (4 * (part & ((1 << params.k_warps_log) - 1)) *
                                         params.rows * params.sums_pitch());
#pragma unroll
        for (int i = 0; i < Count; ++i) {
          const Place place = place_of(params, i);
          const int block = part >> params.k_warps_log;
          first[i] += place.exists ? load(of_warp + place.sum, block) : 0;
          second[i] += place.exists && params.is_gated ? load(of_warp + place.sum + 32, block) : 0;
        }
      }
    };
    if (params.splits_log > 0) return over_parts(load_sum);
    over_parts([](unsigned address, int /*block*/) {
      return *static_cast<const float*>(__cvta_shared_to_generic(address));
    });
  }

  int first_item_;
  int end_;
  int first_output_;
  std::uint32_t bias_[Count];
  std::uint32_t residual_[Count];
};

}  // namespace gemmet::detail::cuda::kernels::streamed

#pragma once

// The epilogue's arithmetic, on a thread's accumulators in wgmma's layout. `tile` is the position
// of the tile's first element, and `own` of the thread's.

#include "backends/cuda/common/any_real.cuh"
#include "backends/cuda/gemm/hopper/gelu.cuh"
#include "backends/cuda/gemm/hopper/stores.cuh"

namespace gemmet::detail::cuda::kernels::hopper {

/// The scales and biases that have one value a row or a column. The constructor only issues their
/// loads. A thread loads its own two rows', and the columns' are shared through shared memory.
template <class Config>
class ScalesAndBiases {
 public:
  __device__ __forceinline__ ScalesAndBiases(const Params& params, Coord tile, int own_row) {
    const auto load = [&](Bits& bits, const Array& scale, const Array& bias, Coord at) {
      if (scale.data != nullptr) {
        bits.scale = load_bits(scale.data, offset_of(scale, at), DType::f32);
      }
      if (bias.data != nullptr) {
        bits.bias = load_bits(bias.data, offset_of(bias, at), params.out_dtype);
      }
    };
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      load(rows_[i], params.arrays[row_scale], params.arrays[row_bias],
           {tile.batch, min(own_row + (8 * i), params.m - 1), 0});
    }
#pragma unroll
    for (int i = 0; i < columns_per_thread; ++i) {
      load(columns_[i], params.arrays[column_scale], params.arrays[column_bias],
           {tile.batch, 0, min(tile.column + own_column(i), params.n - 1)});
    }
  }

  /// Every thread of the warpgroup calls this before `apply`.
  __device__ __forceinline__ void share_columns(const Params& params, int warpgroup) const {
    if (!has_columns(params)) return;
    const auto barrier = consumer_barrier(warpgroup);
    barrier.sync();  // The previous tile's have been read.
#pragma unroll
    for (int i = 0; i < columns_per_thread; ++i) {
      if (own_column(i) < Config::block_n) {
        Config::shared().column_scale_and_bias[warpgroup][own_column(i)] =
            columns_[i].values(params.out_dtype);
      }
    }
    barrier.sync();
  }

  __device__ __forceinline__ void apply(float (&values)[Config::accumulators], const Params& params,
                                        int warpgroup, float alpha) const {
    float2 rows[2] = {rows_[0].values(params.out_dtype), rows_[1].values(params.out_dtype)};
    for (float2& row : rows) row.x *= alpha;
    if (has_columns(params)) {
      const float2* const columns =
          Config::shared().column_scale_and_bias[warpgroup] + (threadIdx.x % 4 * 2);
#pragma unroll
      for (int i = 0; i < Config::accumulators; i += 4) {
        const float4 both = *reinterpret_cast<const float4*>(columns + (2 * i));
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          const float2 column = j % 2 == 0 ? float2{both.x, both.y} : float2{both.z, both.w};
          values[i + j] = fmaf(values[i + j] * column.x, rows[j / 2].x, column.y + rows[j / 2].y);
        }
      }
    } else if (alpha != 1 || params.is_invariant || params.arrays[row_scale].data != nullptr ||
               params.arrays[row_bias].data != nullptr) {
#pragma unroll
      for (int i = 0; i < Config::accumulators; ++i) {
        values[i] = fmaf(values[i], rows[i / 2 % 2].x, rows[i / 2 % 2].y);
      }
    }
  }

 private:
  struct Bits {
    static constexpr std::uint32_t one = 0x3f800000;
    std::uint32_t scale = one;
    std::uint32_t bias = 0;

    __device__ __forceinline__ float2 values(DType dtype) const {
      return {__uint_as_float(scale), real_of(bias, dtype)};
    }
  };
  static constexpr int columns_per_thread =
      (Config::block_n + warpgroup_threads - 1) / warpgroup_threads;

  __device__ __forceinline__ static int own_column(int i) {
    return (i * warpgroup_threads) + (threadIdx.x % warpgroup_threads);
  }
  __device__ __forceinline__ static bool has_columns(const Params& params) {
    return params.arrays[column_scale].data != nullptr ||
           params.arrays[column_bias].data != nullptr;
  }

  Bits rows_[2];
  Bits columns_[columns_per_thread];
};

/// Prefetches a row-major addend's tile into the L2 cache, with two threads a row.
template <class Config>
__device__ __forceinline__ void prefetch_tile(const Params& params, const Array& array,
                                              Coord tile) {
  if (array.data == nullptr || array.column_stride != 1) return;
  const int size = params.out_dtype == DType::f32 ? 4 : 2;
  const int bytes = size * min(params.n - tile.column, Config::block_n);
  tile.row += threadIdx.x / 2;
  const char* const row = static_cast<const char*>(array.data) + (size * offset_of(array, tile));
  for (int at = threadIdx.x % 2 * 128; tile.row < params.m && at < bytes; at += 256) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(row + at));
  }
}

/// Adds `factor` times an array of out's dtype.
template <int Count>
__device__ __forceinline__ void add_matrix(float (&values)[Count], const Params& params,
                                           const Array& array, Coord own, float factor) {
  std::uint32_t bits[Count];
  const auto load = [&](int i, bool is_inside, const auto* from) {
    bits[i] = load_if(is_inside, from);
  };
  if (params.out_dtype == DType::f32) {
    for_each_element<float, Count>(params, array, own, load);
  } else {
    for_each_element<std::uint16_t, Count>(params, array, own, load);
  }
#pragma unroll
  for (int i = 0; i < Count; ++i) values[i] += factor * real_of(bits[i], params.out_dtype);
}

/// Adds beta * out, a matrix bias and the residual, and applies the activation.
template <int Count>
__device__ __forceinline__ void add_matrices_and_activate(float (&values)[Count],
                                                          const Params& params, Coord own,
                                                          float beta) {
  const ActivationKind activation = params.activation;
  const bool adds = beta != 0 || params.arrays[matrix_bias].data != nullptr ||
                    params.arrays[residual].data != nullptr;
  if (!adds && activation == ActivationKind::identity) return;
  if (!adds && activation == ActivationKind::relu) {
    return activate_each<ActivationKind::relu, false>(values, Count, 0.F, values);
  }
  if (!adds && params.out_dtype != DType::f32 && !params.is_invariant &&
      (activation == ActivationKind::gelu || activation == ActivationKind::gelu_tanh)) {
    return gelu_for_16_bits(params.gelu, values);
  }
  // Unrolled, this would outgrow the instruction cache. Registers cannot be indexed at run time,
  // so each iteration rotates them by one chunk.
  constexpr int chunk_size = 16;
#pragma unroll 1
  for (int iteration = 0; iteration < Count / chunk_size;
       ++iteration, own.column += 2 * chunk_size) {
    float chunk[chunk_size];
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      (i < chunk_size ? chunk[i] : values[i - chunk_size]) = values[i];
    }
#pragma unroll 1
    for (int addend = beta != 0 ? out : matrix_bias; adds && addend <= residual; ++addend) {
      if (params.arrays[addend].data == nullptr) continue;
      add_matrix(chunk, params, params.arrays[addend], own, addend == out ? beta : 1);
    }
    const auto parameter = static_cast<float>(params.activation_parameter);
    if (params.out_dtype == DType::f32) {
      activate_all<false>(activation, parameter, chunk, chunk_size, chunk);
    } else {
      activate_all<true>(activation, parameter, chunk, chunk_size, chunk);
    }
#pragma unroll
    for (int i = 0; i < chunk_size; ++i) values[Count - chunk_size + i] = chunk[i];
  }
}

}  // namespace gemmet::detail::cuda::kernels::hopper

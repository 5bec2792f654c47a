#pragma once

// The formula, on a thread's sums as wgmma leaves them. A Corner here is that of its first sum.

#include "backends/cuda/kernels/any_real.cuh"
#include "backends/cuda/kernels/hopper/stores.cuh"

namespace gemmet::detail::cuda::kernels::hopper {

/// The scales and biases that are vectors. They are asked for before the tile is summed, so that
/// their latency is hidden.
template <class Tiles>
class VectorTerms {
 public:
  __device__ __forceinline__ VectorTerms(const Matmul& work, Corner tile, int own_row) {
    const auto fetch = [&](Bits& bits, const Strided& scale, const Strided& bias, Corner at) {
      if (scale.data != nullptr) bits.scale = load_bits(scale.data, at.offset(scale), DType::f32);
      if (bias.data != nullptr) bits.bias = load_bits(bias.data, at.offset(bias), work.out_dtype);
    };
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      fetch(rows_[i], work.terms[row_scale], work.terms[row_bias],
            {tile.matrix, min(own_row + (8 * i), work.rows - 1), 0});
    }
#pragma unroll
    for (int i = 0; i < columns_each; ++i) {
      fetch(columns_[i], work.terms[column_scale], work.terms[column_bias],
            {tile.matrix, 0, min(tile.column + own_column(i), work.columns - 1)});
    }
  }

  /// Every thread of the team calls this before `apply`.
  __device__ __forceinline__ void share(const Matmul& work, int team) const {
    if (!has_columns(work)) return;
    const Meeting<team_threads> meeting{1 + team};
    meeting.wait();  // The last tile's have been read.
#pragma unroll
    for (int i = 0; i < columns_each; ++i) {
      if (own_column(i) < Tiles::columns) {
        Tiles::rest().column_terms[team][own_column(i)] = columns_[i].values(work.out_dtype);
      }
    }
    meeting.wait();
  }

  __device__ __forceinline__ void apply(float (&values)[Tiles::sums], const Matmul& work, int team,
                                        float alpha) const {
    float2 rows[2] = {rows_[0].values(work.out_dtype), rows_[1].values(work.out_dtype)};
    for (float2& row : rows) row.x *= alpha;
    if (has_columns(work)) {
      const float2* const columns = Tiles::rest().column_terms[team] + (threadIdx.x % 4 * 2);
#pragma unroll
      for (int i = 0; i < Tiles::sums; i += 4) {
        const float4 both = *reinterpret_cast<const float4*>(columns + (2 * i));
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          const float2 column = j % 2 == 0 ? float2{both.x, both.y} : float2{both.z, both.w};
          values[i + j] = fmaf(values[i + j] * column.x, rows[j / 2].x, column.y + rows[j / 2].y);
        }
      }
    } else if (alpha != 1 || work.terms[row_scale].data != nullptr ||
               work.terms[row_bias].data != nullptr) {
#pragma unroll
      for (int i = 0; i < Tiles::sums; ++i) {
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
  static constexpr int columns_each = (Tiles::columns + team_threads - 1) / team_threads;

  __device__ __forceinline__ static int own_column(int i) {
    return (i * team_threads) + (threadIdx.x % team_threads);
  }
  __device__ __forceinline__ static bool has_columns(const Matmul& work) {
    return work.terms[column_scale].data != nullptr || work.terms[column_bias].data != nullptr;
  }

  Bits rows_[2];
  Bits columns_[columns_each];
};

/// Brings the rows of a tile that `complete` will read into the L2 cache.
template <class Tiles>
__device__ __forceinline__ void prefetch_matrix(const Matmul& work, const Strided& array,
                                                Corner tile) {
  if (array.data == nullptr || array.across != 1) return;
  const int size = work.out_dtype == DType::f32 ? 4 : 2;
  const int bytes = size * min(work.columns - tile.column, Tiles::columns);
  tile.row += threadIdx.x / 2;
  const char* const row = static_cast<const char*>(array.data) + (size * tile.offset(array));
  for (int at = threadIdx.x % 2 * 128; tile.row < work.rows && at < bytes; at += 256) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(row + at));
  }
}

/// Adds `factor` times an array of out's dtype.
template <int Count>
__device__ __forceinline__ void add_matrix(float (&values)[Count], const Matmul& work,
                                           const Strided& array, Corner corner, float factor) {
  std::uint32_t bits[Count];
  const auto load = [&](int i, bool is_inside, const auto* from) {
    bits[i] = load_if(is_inside, from);
  };
  if (work.out_dtype == DType::f32) {
    for_each_element<float, Count>(work, array, corner, load);
  } else {
    for_each_element<std::uint16_t, Count>(work, array, corner, load);
  }
#pragma unroll
  for (int i = 0; i < Count; ++i) values[i] += factor * real_of(bits[i], work.out_dtype);
}

/// Adds the terms that are matrices, and activates.
template <int Count>
__device__ __forceinline__ void complete(float (&values)[Count], const Matmul& work, Corner corner,
                                         float beta) {
  const ActivationKind activation = work.formula.activation;
  const bool adds =
      beta != 0 || work.terms[matrix_bias].data != nullptr || work.terms[residual].data != nullptr;
  if (!adds && activation == ActivationKind::identity) return;
  if (!adds && activation == ActivationKind::relu) {
    return activate_each<ActivationKind::relu, false>(values, Count, 0.F, values);
  }
  // Unrolled, this would outgrow the instruction cache. Registers cannot be indexed, so they
  // rotate.
  constexpr int some = 16;
#pragma unroll 1
  for (int turn = 0; turn < Count / some; ++turn, corner.column += 2 * some) {
    float own[some];
#pragma unroll
    for (int i = 0; i < Count; ++i) (i < some ? own[i] : values[i - some]) = values[i];
#pragma unroll 1
    for (int term = beta != 0 ? out : matrix_bias; adds && term <= residual; ++term) {
      if (work.terms[term].data == nullptr) continue;
      add_matrix(own, work, work.terms[term], corner, term == out ? beta : 1);
    }
    const auto parameter = static_cast<float>(work.formula.parameter);
    if (work.out_dtype == DType::f32) {
      activate_all<false>(activation, parameter, own, some, own);
    } else {
      activate_all<true>(activation, parameter, own, some, own);
    }
#pragma unroll
    for (int i = 0; i < some; ++i) values[Count - some + i] = own[i];
  }
}

}  // namespace gemmet::detail::cuda::kernels::hopper

#pragma once

// From a warp's accumulators to its 16 rows of a gradient.

#include "backends/cuda/attention/backward/weights.cuh"

namespace gemmet::detail::cuda::kernels::attention_backward {

/// A warp's rows in a gradient's array.
struct WarpRows {
  int batch;
  int head;
  int first;
  /// Only so many exist, and those after the live ones get 0.
  int count;
  int live;

  template <class T>
  __device__ __forceinline__ T* at(const HeadArray& array, int row) const {
    return row_of<T>(array, batch, head, first + row);
  }
};

__device__ __forceinline__ float factor_of(const Params& params, int gradient) {
  return gradient == dv ? 1 : static_cast<float>(params.scale);
}

/// Afterwards, word j of a quad's lane i is what was word i of its lane j.
__device__ __forceinline__ uint4 transposed_in_quad(std::uint32_t (&words)[4]) {
#pragma unroll
  for (int bit = 1; bit <= 2; bit *= 2) {
    const bool is_upper = (threadIdx.x & bit) != 0;
#pragma unroll
    for (int low = 0; low < 4; ++low) {
      if ((low & bit) != 0) continue;
      const std::uint32_t got = __shfl_xor_sync(~0U, is_upper ? words[low] : words[low + bit], bit);
      words[low] = is_upper ? got : words[low];
      words[low + bit] = is_upper ? words[low + bit] : got;
    }
  }
  return {words[0], words[1], words[2], words[3]};
}

/// Rounds 2 * Count columns to T, and asks for a redo if any is not finite.
template <class T, int Count>
__device__ __forceinline__ void store_rows(const Params& params, int gradient, const WarpRows& rows,
                                           int first_column, const float (&totals)[Count]) {
  const GradientArray& array = params.gradients[gradient];
  const float factor = factor_of(params, gradient);
  const int column = first_column + (8 * lane_in_quad());
  const int columns = static_cast<int>(array.columns) - column;
  const auto zero = rounded_pair<T>(0, 0);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = quad_index() + (8 * half);
    auto* const to = reinterpret_cast<uint4*>(rows.at<T>(array, row) + column);
    const int room = row < rows.count ? columns : 0;
    // It stays 0 while all is finite.
    auto probe = zero;
#pragma unroll
    for (int vector = 0; vector < Count / 16; ++vector) {
      std::uint32_t words[4];
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const int at = (16 * vector) + (4 * j) + (2 * half);
        const auto pair = rounded_pair<T>(totals[at] * factor, totals[at + 1] * factor);
        probe = __hfma2(pair, zero, probe);
        words[j] = row < rows.live ? bits_as<std::uint32_t>(pair) : 0;
      }
      const uint4 contiguous = transposed_in_quad(words);
      if (32 * vector < room) to[4 * vector] = contiguous;
    }
    if (row < rows.live && bits_as<std::uint32_t>(probe) != 0) *params.needs_redo = 1;
  }
}

/// A lane's first vector in a warp's rows of `Sums`, or of one such tile in shared memory.
__device__ __forceinline__ int first_sum(int size, int warp) {
  return (warp * warp_rows * size / 4) + static_cast<int>(threadIdx.x % 32);
}

template <int Count>
__device__ __forceinline__ void store_sums(float4* first, const float (&totals)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; i += 4) {
    first[8 * i] = {totals[i], totals[i + 1], totals[i + 2], totals[i + 3]};
  }
}

/// A job's result. `row` is the warp's first in it.
template <class T, int Count>
__device__ __forceinline__ void store_totals(const TensorParams& params, int gradient,
                                             const Job& job, int row,
                                             const float (&totals)[Count]) {
  if (gradient == dq && params.gradients[dq].data == nullptr) {
    // The job was for dmask, where whatever is not finite has reached each column of its row.
    if (!isfinite(totals[0] + totals[2])) *params.needs_redo = 1;
    return;
  }
  if (params.gradients[gradient].data == nullptr || __shfl_sync(~0U, job.rows, 0) <= row) return;
  if (const Sums& sums = params.sums[gradient]; sums.data != nullptr) {
    const std::int64_t tile =
        (std::int64_t{job.own_tile + (row / tile_rows)} * sums.parts) + job.part;
    store_sums(reinterpret_cast<float4*>(sums.data + (tile * tile_rows * params.size)) +
                   first_sum(params.size, row % tile_rows / warp_rows),
               totals);
  } else {
    store_rows<T>(params, gradient,
                  {job.batch, job.head, job.row + row, job.rows - row, job.live - row}, 0, totals);
  }
}

}  // namespace gemmet::detail::cuda::kernels::attention_backward

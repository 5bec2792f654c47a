#pragma once

// From a tile's totals to out and logsumexp. Each warp finishes its own 16 rows, with no barrier.

#include "backends/cuda/attention/hopper/softmax.cuh"
#include "backends/cuda/attention/redo.cuh"
#include "backends/cuda/sm90/stmatrix.cuh"

namespace gemmet::detail::cuda::kernels::hopper_attention {

/// Of a softmax's sum, which is 0 for a row that keeps no key, and else at least about 1.
__device__ __forceinline__ float inverse_of(float sum) {
  return sum == 0 ? 0 : fast_reciprocal(sum);
}

/// `words` are a lane's parts of neighbouring 8 x 8 matrices. It gets back as many words that are
/// contiguous in its row. Each matrix's rows are rotated in the staging, against bank conflicts.
template <int Count>
__device__ __forceinline__ auto contiguous_words(const std::uint32_t (&words)[Count],
                                                 unsigned char* staging) {
  const auto row_at = [&](unsigned matrix, unsigned row) {
    return staging + (128 * matrix) + (16 * ((row + (8 / Count * matrix)) % 8));
  };
  const unsigned lane = threadIdx.x % 32;
  const SharedAddress to = shared_address(row_at(lane / 8 % Count, lane % 8));
  __syncwarp();
  stmatrix<Count>(to, words);
  __syncwarp();
  using Vector = std::conditional_t<Count == 4, uint4, uint2>;
  const unsigned byte = lane % 4 * sizeof(Vector);
  return *reinterpret_cast<const Vector*>(row_at(byte / 16, lane / 4) + (byte % 16));
}

/// Returns the factor for one row's totals, and writes its logsumexp.
template <class Config>
__device__ __forceinline__ float normaliser_with_options(const Params& params, const Tile& tile,
                                                         int row, float offset, float sum) {
  const AttentionParams& attention = params.attention;
  const float to_offset = Config::adds_mask ? params.mask.entry_factor : log2_e;
  const float to_binary = Config::adds_mask ? params.mask.to_binary : 1;
  const bool is_of_sequence = tile.sequence >= 0 && tile.sequence < attention.sequences;
  const float sink =
      is_of_sequence ? sink_of<typename Config::T>(attention, tile.head) * to_offset : -INFINITY;
  const float raised = fmaxf(offset, sink);
  const float factor = fast_exp2((offset - raised) * to_binary);
  sum = (sum * factor) + fast_exp2((sink - raised) * to_binary);
  if (attention.logsumexp.data != nullptr && row < tile.rows_end && threadIdx.x % 4 == 0) {
    *row_of<float>(attention.logsumexp, tile.batch, tile.head, tile.row + row) =
        Config::adds_mask ? fmaf(raised, fast_reciprocal(to_offset), __log2f(sum) * ln_2)
                          : (raised + __log2f(sum)) * ln_2;
  }
  return factor * inverse_of(sum);
}

/// Writes one of a thread's two rows, from `out` on, and returns whether it is finite.
template <class Config>
__device__ __forceinline__ bool write_row(const typename Config::Totals& totals, int half,
                                          float factor, typename Config::T* out, int columns,
                                          unsigned char* staging) {
  using T = typename Config::T;
  constexpr int matrices = Config::staged_matrices;
  constexpr int vectors = Config::head_size / 8 / matrices;
  using Vector = std::conditional_t<matrices == 4, uint4, uint2>;
  const auto zero = rounded_pair<T>(0, 0);
  // It stays 0 while all is finite.
  auto probe = zero;
  Vector results[vectors];
#pragma unroll
  for (int vector = 0; vector < vectors; ++vector) {
    std::uint32_t words[matrices];
#pragma unroll
    for (int i = 0; i < matrices; ++i) {
      const int at = (4 * ((vector * matrices) + i)) + (2 * half);
      const auto pair = rounded_pair<T>(totals[at] * factor, totals[at + 1] * factor);
      probe = __hfma2(pair, zero, probe);
      words[i] = bits_as<std::uint32_t>(pair);
    }
    results[vector] = contiguous_words(words, staging);
  }
#pragma unroll
  for (int vector = 0; vector < vectors; ++vector) {
    if (vector * 8 * matrices < columns)
      reinterpret_cast<Vector*>(out)[4 * vector] = results[vector];
  }
  return bits_as<std::uint32_t>(probe) == 0;
}

/// `warp` counts from the block's first consumer.
template <class Config>
__device__ __forceinline__ void finish_tile(const Params& params, const Tile& tile,
                                            const OnlineSoftmax<Config>& softmax,
                                            const typename Config::Totals& totals, int warp) {
  using T = typename Config::T;
  const AttentionParams& attention = params.attention;
  if (uniform(tile.has_warp(warp % warpgroup_warps)) == 0) return;
  const int first_row = warp % warpgroup_warps * warp_rows;
  const int row = first_row + static_cast<int>(threadIdx.x % 32 / 4);
  const int rows_left = tile.rows_end - row;
  const int column = static_cast<int>(threadIdx.x % 4) * 2 * Config::staged_matrices;
  T* const out =
      static_cast<T*>(attention.out.data) + tile.out + (row * attention.out.row) + column;

  float sums[2];
  float factors[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    sums[half] = softmax.sums[half] + __shfl_xor_sync(~0U, softmax.sums[half], 1);
    sums[half] += __shfl_xor_sync(~0U, sums[half], 2);
    factors[half] = inverse_of(sums[half]);
  }
  if (attention.sinks.data != nullptr || attention.logsumexp.data != nullptr) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      factors[half] = normaliser_with_options<Config>(params, tile, row + (8 * half),
                                                      softmax.offsets[half], sums[half]);
    }
  }

  unsigned char* const staging =
      dynamic_shared_memory() + Config::staging_offset + (warp * Config::staging_bytes);
  unsigned failed_rows = 0;
  unsigned zero_rows = 0;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const bool exists = 8 * half < rows_left;
    const bool is_finite =
        write_row<Config>(totals, half, factors[half], out + (8 * half * attention.out.row),
                          exists ? static_cast<int>(attention.value_size) - column : 0, staging);
    const float offset = softmax.offsets[half];
    const unsigned bit = exists ? 1U << (8 * half) : 0;
    const bool has_exact_offset = Config::adds_mask || fabsf(offset) < largest_fused_offset;
    if (!is_finite || !has_exact_offset) failed_rows |= bit;
    if (is_finite && offset == softmax.no_offset) zero_rows |= bit;
  }
  if (!__any_sync(~0U, failed_rows != 0)) return;
  // A row with no offset is right if it has no key and no sink, as those may overflow downwards.
#pragma unroll
  for (int own = row; own < row + 16; own += 8) {
    const bool has_keys = tile.blocks > 0 && tile.begin_of(own) < tile.end_of(own);
    if (!has_keys && attention.sinks.data == nullptr)
      failed_rows &= ~(zero_rows & 1U << (own - row));
  }
  failed_rows = __reduce_or_sync(~0U, failed_rows << (row - first_row));
#pragma unroll 1
  for (; failed_rows != 0; failed_rows &= failed_rows - 1) {
    redo_query<T>(attention,
                  {tile.sequence, tile.head, tile.query + first_row + __ffs(failed_rows) - 1},
                  {0, attention.value_size});
  }
}

}  // namespace gemmet::detail::cuda::kernels::hopper_attention

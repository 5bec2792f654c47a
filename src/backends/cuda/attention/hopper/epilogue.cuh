#pragma once

// From a tile's totals to out and logsumexp. Each warp finishes its own 16 rows, with no barrier.

#include "backends/cuda/attention/hopper/softmax.cuh"
#include "backends/cuda/attention/redo.cuh"

namespace gemmet::detail::cuda::kernels::hopper_attention {

inline constexpr float log2_e = 1.44269504088896340736F;
inline constexpr float ln_2 = 0.69314718055994530942F;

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
  if constexpr (Count == 4) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(to),
                 "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
                 : "memory");
  } else {
    asm volatile("stmatrix.sync.aligned.m8n8.x2.shared.b16 [%0], {%1, %2};" ::"r"(to),
                 "r"(words[0]), "r"(words[1])
                 : "memory");
  }
  __syncwarp();
  using Vector = std::conditional_t<Count == 4, uint4, uint2>;
  const unsigned byte = lane % 4 * sizeof(Vector);
  return *reinterpret_cast<const Vector*>(row_at(byte / 16, lane / 4) + (byte % 16));
}

/// Writes one of a thread's two rows, counted from the tile's first. False if it must be redone.
template <class Config>
__device__ __forceinline__ bool write_row(const AttentionParams& attention, const Tile& tile,
                                          const OnlineSoftmax<Config>& softmax,
                                          const typename Config::Totals& totals, int half, int row,
                                          unsigned char* staging) {
  using T = typename Config::T;
  constexpr int matrices = Config::staged_matrices;
  const int quad_lane = static_cast<int>(threadIdx.x % 4);
  const bool exists = row < tile.rows;

  float sum = softmax.sums[half];
  sum += __shfl_xor_sync(~0U, sum, 1);
  sum += __shfl_xor_sync(~0U, sum, 2);
  float offset = softmax.offsets[half];
  // The offset is rounded. Past this size, that could take all weights out of f16's range.
  const bool is_in_range = fabsf(offset) < 0x1p22F || offset == softmax.no_offset;
  float factor = 1;
  if (attention.sinks.data != nullptr && tile.sequence >= 0 &&
      tile.sequence < attention.sequences) {
    const float sink = sink_of<T>(attention, tile.head) * log2_e;
    const float raised = fmaxf(offset, sink);
    factor = fast_exp2(offset - raised);
    sum = (sum * factor) + fast_exp2(sink - raised);
    offset = raised;
  }
  factor = sum == 0 ? 0 : __fdividef(factor, sum);
  if (attention.logsumexp.data != nullptr && exists && quad_lane == 0) {
    *row_of<float>(attention.logsumexp, tile.batch, tile.head, tile.row + row) =
        (offset + __log2f(sum)) * ln_2;
  }

  const int first_column = quad_lane * 2 * matrices;
  using Vector = std::conditional_t<matrices == 4, uint4, uint2>;
  Vector* const out =
      reinterpret_cast<Vector*>(row_of<T>(attention.out, tile.batch, tile.head, tile.row + row)) +
      quad_lane;
  const int columns = exists ? static_cast<int>(attention.value_size) - first_column : 0;
  const auto zero = rounded_pair<T>(0, 0);
  // It stays 0 while all is finite.
  auto probe = zero;
  constexpr int vectors = Config::head_size / 8 / matrices;
  Vector results[vectors];
#pragma unroll
  for (int vector = 0; vector < vectors; ++vector) {
    std::uint32_t words[matrices];
#pragma unroll
    for (int i = 0; i < matrices; ++i) {
      const int at = (4 * ((vector * matrices) + i)) + (2 * half);
      const auto pair = rounded_pair<T>(totals[at] * factor, totals[at + 1] * factor);
      probe = __hfma2(pair, zero, probe);
      words[i] = bits_of(pair);
    }
    results[vector] = contiguous_words(words, staging);
  }
#pragma unroll
  for (int vector = 0; vector < vectors; ++vector) {
    const int column = vector * 8 * matrices;
    if (column < columns) out[4 * vector] = results[vector];
  }
  return !exists || (is_in_range && bits_of(probe) == 0);
}

/// `warp` counts from the block's first consumer.
template <class Config>
__device__ __forceinline__ void finish_tile(const AttentionParams& attention, const Tile& shared,
                                            const OnlineSoftmax<Config>& softmax,
                                            const typename Config::Totals& totals, int warp) {
  const Tile tile = shared;
  const int first_row = warp % warpgroup_warps * warp_rows;
  if (first_row >= uniform(tile.rows)) return;
  unsigned char* const staging =
      dynamic_shared_memory() + Config::staging_offset + (warp * Config::staging_bytes);
  unsigned failed_rows = 0;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = static_cast<int>(threadIdx.x % 32 / 4) + (8 * half);
    if (!write_row(attention, tile, softmax, totals, half, first_row + row, staging)) {
      failed_rows |= 1U << row;
    }
  }
  failed_rows = __reduce_or_sync(~0U, failed_rows);
#pragma unroll 1
  for (; failed_rows != 0; failed_rows &= failed_rows - 1) {
    __syncwarp();  // Orders the stores above before other lanes' to the same places.
    redo_query_inline<typename Config::T>(attention, shared.sequence, shared.head,
                                          shared.query + first_row + __ffs(failed_rows) - 1);
  }
}

}  // namespace gemmet::detail::cuda::kernels::hopper_attention

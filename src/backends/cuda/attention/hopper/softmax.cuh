#pragma once

// The online softmax, in base 2, on wgmma's accumulators. A thread has two rows: score i is in row
// `row_half(i)`, and the four lanes of a quad share a row.

#include <cfloat>
#include <cstring>

#include "backends/cuda/attention/hopper/config.cuh"

namespace gemmet::detail::cuda::kernels::hopper_attention {

__device__ __forceinline__ constexpr int row_half(int accumulator) { return accumulator / 2 % 2; }

__device__ __forceinline__ float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

template <class T>
__device__ __forceinline__ auto rounded_pair(float low, float high) {
  if constexpr (std::is_same_v<T, __half>) {
    return __floats2half2_rn(low, high);
  } else {
    return __floats2bfloat162_rn(low, high);
  }
}

template <class Pair>
__device__ __forceinline__ std::uint32_t bits_of(Pair pair) {
  return reinterpret_cast<const std::uint32_t&>(pair);
}

/// The keys that a warp's 16 rows keep, counted from the start of the current block.
class WarpBand {
 public:
  __device__ __forceinline__ WarpBand(const Tile& tile, int warp)
      : first_key_(uniform(tile.first_key)),
        // A warp that has no rows keeps nothing.
        keys_end_(uniform(warp * warp_rows < tile.rows ? tile.keys_end : 0)),
        begin_(uniform(tile.band_begin) + (warp * warp_rows)),
        end_(uniform(tile.band_end) + (warp * warp_rows)) {}

  __device__ __forceinline__ void advance(int keys) {
    first_key_ -= keys;
    keys_end_ -= keys;
    begin_ -= keys;
    end_ -= keys;
  }

  __device__ __forceinline__ bool keeps_all(int keys) const {
    return begin_of(warp_rows - 1) <= 0 && end_of(0) >= keys;
  }
  __device__ __forceinline__ bool keeps_any(int first, int keys) const {
    return begin_of(0) < first + keys && end_of(warp_rows - 1) > first;
  }

  /// A bit for each score that this thread has of one of its rows.
  __device__ __forceinline__ unsigned kept_bits(int half) const {
    const int row = static_cast<int>(threadIdx.x % 32 / 4) + (8 * half);
    return bits_before(end_of(row)) & ~bits_before(begin_of(row));
  }

 private:
  __device__ __forceinline__ int begin_of(int row) const { return max(first_key_, begin_ + row); }
  __device__ __forceinline__ int end_of(int row) const { return min(keys_end_, end_ + row); }

  /// A thread has two neighbours of every eight keys.
  __device__ __forceinline__ static unsigned bits_before(int key) {
    const int past = max(key - static_cast<int>(2 * (threadIdx.x % 4)), 0);
    return __funnelshift_lc(~0U, 0, (2 * (past >> 3)) + min(past & 7, 2));
  }

  int first_key_;
  int keys_end_;
  int begin_;
  int end_;
};

template <class Config>
struct OnlineSoftmax {
  using Scores = typename Config::Scores;
  /// The offset of a row that has kept no key. It is finite, so that differences are no NaN.
  static constexpr float no_offset = -FLT_MAX;

  /// The largest exponent so far, which is taken from all.
  float offsets[2] = {no_offset, no_offset};
  /// Of this thread's weights alone.
  float sums[2] = {0, 0};
  /// What the latest block asks the totals before it to be multiplied by.
  float factors[2];

  /// Turns scores into weights.
  __device__ __forceinline__ void weigh(const Params& params, const WarpBand& band, Scores& s) {
    if (Config::transforms || !band.keeps_all(Config::block_keys)) {
      weigh_masked(params, band, s);
      return;
    }
    float most[4] = {s[0], s[1], s[2], s[3]};
#pragma unroll
    for (int i = 4; i < count; ++i) most[i % 4] = fmaxf(most[i % 4], s[i]);
    raise_offsets(params, most);
#pragma unroll
    for (int i = 0; i < count; ++i) exponentiate(params, s, i);
  }

  /// The same for any block. Exponentials bound small heads, so it skips chunks that no row keeps.
  __device__ __forceinline__ void weigh_masked(const Params& params, const WarpBand& band,
                                               Scores& s) {
    constexpr int chunk = Config::block_keys % 32 == 0 ? 16 : 8;
    const unsigned kept[2] = {band.kept_bits(0), band.kept_bits(1)};
    float most[4] = {-INFINITY, -INFINITY, -INFINITY, -INFINITY};
#pragma unroll
    for (int first = 0; first < count; first += chunk) {
      if (!band.keeps_any(2 * first, 2 * chunk)) continue;
      if constexpr (Config::transforms) {
#pragma unroll
        for (int i = first; i < first + chunk; ++i) s[i] *= params.scales.before;
        if (params.scales.cap != 0) {
#pragma unroll
          for (int i = first; i < first + chunk; ++i) s[i] = params.scales.cap * tanhf(s[i]);
        }
      }
#pragma unroll
      for (int half = 0; half < 2; ++half) {
#pragma unroll
        for (int bit = first / 2; bit < (first + chunk) / 2; ++bit) {
          const int i = (bit / 2 * 4) + (2 * half) + (bit % 2);
          if ((kept[half] & (1U << bit)) == 0) s[i] = -INFINITY;
          most[i % 4] = fmaxf(most[i % 4], s[i]);
        }
      }
    }
    raise_offsets(params, most);
#pragma unroll
    for (int first = 0; first < count; first += chunk) {
      if (band.keeps_any(2 * first, 2 * chunk)) {
#pragma unroll
        for (int i = first; i < first + chunk; ++i) exponentiate(params, s, i);
      } else {
        // This is 0, for a NaN too. A plain 0 would be set ahead of the branch, in more registers.
#pragma unroll
        for (int i = first; i < first + chunk; ++i) s[i] = __saturatef(-fabsf(s[i]));
      }
    }
  }

  __device__ __forceinline__ void rescale(typename Config::Totals& totals) const {
    // Late in a long row, a new maximum is rare.
    if (__all_sync(~0U, factors[0] == 1 && factors[1] == 1)) return;
#pragma unroll
    for (int i = 0; i < Config::head_size / 2; ++i) totals[i] *= factors[row_half(i)];
  }

 private:
  static constexpr int count = Config::block_keys / 2;

  __device__ __forceinline__ void raise_offsets(const Params& params, const float (&most)[4]) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float score = fmaxf(most[2 * half], most[(2 * half) + 1]);
      score = fmaxf(score, __shfl_xor_sync(~0U, score, 1));
      score = fmaxf(score, __shfl_xor_sync(~0U, score, 2));
      const float offset = fmaxf(offsets[half], score * params.scales.exponent);
      factors[half] = fast_exp2(offsets[half] - offset);
      offsets[half] = offset;
      sums[half] *= factors[half];
    }
  }

  __device__ __forceinline__ void exponentiate(const Params& params, Scores& s, int i) {
    s[i] = fast_exp2(fmaf(s[i], params.scales.exponent, -offsets[row_half(i)]));
    sums[row_half(i)] += s[i];
  }
};

}  // namespace gemmet::detail::cuda::kernels::hopper_attention

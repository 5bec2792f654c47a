#pragma once

// The online softmax, in base 2, on wgmma's accumulators. A thread has two rows: score i is in row
// `row_half(i)`, and the four lanes of a quad share a row.

#include <cfloat>
#include <climits>

#include "backends/cuda/attention/hopper/config.cuh"
#include "backends/cuda/attention/packed_mask.cuh"
#include "backends/cuda/attention/scores.cuh"

namespace gemmet::detail::cuda::kernels::hopper_attention {

inline constexpr float log2_e = 1.44269504088896340736F;
inline constexpr float ln_2 = 0.69314718055994530942F;

__device__ __forceinline__ constexpr int row_half(int accumulator) { return accumulator / 2 % 2; }

/// The keys that a warp's 16 rows keep, as it goes through a tile's blocks.
template <int BlockKeys>
class WarpBand {
 public:
  __device__ __forceinline__ WarpBand(const Tile& tile, int warp)
      : tile_(tile), first_row_(warp * warp_rows) {
    whole_begin_ = uniform(tile.begin_of(first_row_ + warp_rows - 1));
    whole_end_ = uniform(tile.has_warp(warp) ? tile.end_of(first_row_) : no_rows);
    begins_alike_ = uniform(whole_begin_ == tile.first_key) != 0;
  }

  __device__ __forceinline__ void advance() { block_begin_ += BlockKeys; }

  __device__ __forceinline__ bool has_rows() const { return whole_end_ != no_rows; }
  /// Whether every row keeps all of this block.
  __device__ __forceinline__ bool keeps_block() const {
    return block_begin_ >= whole_begin_ && block_begin_ + BlockKeys <= whole_end_;
  }

  /// Whether all rows keep the same keys of this block, from some key on, as of a ragged first one.
  __device__ __forceinline__ bool keeps_one_tail() const {
    return begins_alike_ && block_begin_ + BlockKeys <= whole_end_;
  }
  __device__ __forceinline__ unsigned tail_bits() const {
    return ~bits_before(whole_begin_ - block_begin_);
  }

  /// A bit for each score that this thread has of one of its rows.
  __device__ __forceinline__ unsigned kept_bits(int half) const {
    const int row = first_row_ + static_cast<int>(threadIdx.x % 32 / 4) + (8 * half);
    return bits_before(tile_.end_of(row) - block_begin_) &
           ~bits_before(tile_.begin_of(row) - block_begin_);
  }

 private:
  static constexpr int no_rows = INT_MIN;

  /// A thread has two neighbours of every eight keys.
  __device__ __forceinline__ static unsigned bits_before(int key) {
    const int past = max(key - static_cast<int>(2 * (threadIdx.x % 4)), 0);
    return __funnelshift_lc(~0U, 0, (2 * (past >> 3)) + min(past & 7, 2));
  }

  const Tile& tile_;
  int first_row_;
  /// The keys that every row keeps.
  int whole_begin_;
  int whole_end_;
  bool begins_alike_;
  int block_begin_ = 0;
};

template <class Config>
struct OnlineSoftmax {
  using Scores = typename Config::Scores;
  static constexpr int count = Config::block_keys / 2;
  /// The offset of a row that has kept no key. It is finite, so that differences are no NaN.
  static constexpr float no_offset = -FLT_MAX;

  /// The largest exponent so far, which is taken from all. With a mask, the largest score.
  float offsets[2] = {no_offset, no_offset};
  /// Of this thread's weights alone.
  float sums[2] = {0, 0};
  /// What the latest block asks the totals before it to be multiplied by.
  float factors[2] = {1, 1};

  /// Turns scores into weights. Past the mask it has no branch: skipping the exponentials of keys
  /// that no row keeps costs more in lost overlap than it saves.
  __device__ __forceinline__ void weigh(const ScoreScales& scales,
                                        const WarpBand<Config::block_keys>& band, Scores& s) {
    if constexpr (Config::transforms) transform(scales, s);
    const bool keeps_block = band.keeps_block();
    if (!keeps_block) {
      if (!band.has_rows()) return;
      flag_overflow(s);
      mask(band, s);
    }
    // Here the FMAs fill slots that the maxima and the exponentials leave idle.
    flag_overflow(s, keeps_block);
    raise_offsets(s, scales.exponent, 1);
    exponentiate(s, scales.exponent, offsets);
  }

  /// The same with a mask.
  __device__ __forceinline__ void weigh(const PackedMask& packed,
                                        const MaskEntries<typename Config::T, count>& entries,
                                        const WarpBand<Config::block_keys>& band, Scores& s) {
    // The FMA rounds the offset. Past this size that would show, so it is subtracted first.
    constexpr float largest_offset = 256;
    if (!band.has_rows()) return;
    flag_overflow(s);
    entries.apply(packed, s);
    if (!band.keeps_block()) mask(band, s);
    raise_offsets(s, 1, packed.to_binary);
    float binary[2] = {offsets[0] * packed.to_binary, offsets[1] * packed.to_binary};
    if (__any_sync(~0U, fmaxf(fabsf(binary[0]), fabsf(binary[1])) > largest_offset)) {
#pragma unroll
      for (int i = 0; i < count; ++i) s[i] -= offsets[row_half(i)];
      binary[0] = binary[1] = 0;
    }
    exponentiate(s, packed.to_binary, binary);
  }

  __device__ __forceinline__ void rescale(typename Config::Totals& totals) const {
    // Late in a long row, a new maximum is rare.
    if (__all_sync(~0U, factors[0] == 1 && factors[1] == 1)) return;
#pragma unroll
    for (int i = 0; i < Config::head_size / 2; ++i) totals[i] *= factors[row_half(i)];
  }

 private:
  __device__ __forceinline__ void raise_offsets(const Scores& s, float to_offset, float to_binary) {
    float most[4] = {s[0], s[1], s[2], s[3]};
#pragma unroll
    for (int i = 4; i < count; ++i) most[i % 4] = fmaxf(most[i % 4], s[i]);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float score = fmaxf(most[2 * half], most[(2 * half) + 1]);
      score = fmaxf(score, __shfl_xor_sync(~0U, score, 1));
      score = fmaxf(score, __shfl_xor_sync(~0U, score, 2));
      const float offset = fmaxf(offsets[half], score * to_offset);
      factors[half] = fast_exp2((offsets[half] - offset) * to_binary);
      offsets[half] = offset;
      sums[half] *= factors[half];
    }
  }

  __device__ __forceinline__ void exponentiate(Scores& s, float factor, const float (&taken)[2]) {
#pragma unroll
    for (int i = 0; i < count; ++i) {
      s[i] = fast_exp2(fmaf(s[i], factor, -taken[row_half(i)]));
      sums[row_half(i)] += s[i];
    }
  }

  /// Makes NaN of the sum of a row that has a dot product which is not finite, so that it is done
  /// again. One FMA tests two, as their product is then not finite either.
  __device__ __forceinline__ void flag_overflow(const Scores& s, bool counts = true) {
    if constexpr (dots_may_overflow<typename Config::T> && !Config::transforms) {
      float probes[2] = {};
#pragma unroll
      for (int i = 0; i < count; i += 2) {
        probes[row_half(i)] = fmaf(s[i], s[i + 1], probes[row_half(i)]);
      }
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        sums[half] = fmaf(counts ? probes[half] : 0, 0, sums[half]);
      }
    }
  }

  /// tanh.approx is too coarse for a logit. This is 1 - 2 / (exp(2 x) + 1), or near 0, where that
  /// cancels, the series. Without a cap every x takes the series, which then has no cubic term.
  __device__ __forceinline__ static void transform(const ScoreScales& scales, Scores& s) {
    const bool is_capped = scales.cap != 0;
    const float cap = is_capped ? scales.cap : 1;
    const float cubic = is_capped ? -1.0F / 3 : 0;
    const float near_zero = is_capped ? 0x1p-5F : INFINITY;
#pragma unroll
    for (int i = 0; i < count; ++i) {
      const float x = nan_if_infinite(s[i] * scales.before);
      const float far = fmaf(fast_reciprocal(fast_exp2(x * (2 * log2_e)) + 1), -2, 1);
      s[i] = cap * (fabsf(x) > near_zero ? far : x * fmaf(x * cubic, x, 1));
    }
  }

  __device__ __forceinline__ static void mask(const WarpBand<Config::block_keys>& band, Scores& s) {
    const auto keep = [&](unsigned kept, int first_half, int halves) {
#pragma unroll
      for (int bit = 0; bit < count / 2; ++bit) {
#pragma unroll
        for (int half = first_half; half < first_half + halves; ++half) {
          if ((kept & (1U << bit)) == 0) s[(bit / 2 * 4) + (2 * half) + (bit % 2)] = -INFINITY;
        }
      }
    };
    if (band.keeps_one_tail()) {
      keep(band.tail_bits(), 0, 2);
    } else {
      keep(band.kept_bits(0), 0, 1);
      keep(band.kept_bits(1), 1, 1);
    }
  }
};

}  // namespace gemmet::detail::cuda::kernels::hopper_attention

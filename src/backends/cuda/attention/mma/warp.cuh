#pragma once

// One warp's step of FlashAttention-2: scores, the online softmax, and the product with v.
//
// Lane 4 * quad + part holds rows quad, quad + 8 and so on. Of each slab it holds the scores of
// keys 4 * part to 4 * part + 3, and of each 8 columns of out, 2 * part and the next.

#include <cmath>

#include "backends/cuda/attention/mma/keys.cuh"
#include "backends/cuda/attention/scores.cuh"

namespace gemmet::detail::cuda::kernels::mma_attention {

/// Of `RowSlabs` slabs of q with `KeySlabs` of k.
template <int RowSlabs, int KeySlabs>
struct Scores {
  static constexpr int rows = 2 * RowSlabs;
  static constexpr int keys = 4 * KeySlabs;

  /// By this lane's own rows and keys.
  __device__ __forceinline__ float& at(int row, int key) {
    return fragments[row / 2][key / 2][(row % 2 * 2) + (key % 2)];
  }
  /// How far one of this lane's keys lies from its first.
  __device__ __forceinline__ static int distance_of(int key) {
    return (key / 4 * mma_rows) + (key % 4);
  }
  template <class Change>
  __device__ __forceinline__ void change_all(const Change& change) {
#pragma unroll
    for (int i = 0; i < rows * keys; ++i) at(i / keys, i % keys) = change(at(i / keys, i % keys));
  }
  /// For rows that keep every key, it does the work of nan_if_infinite with one FMA for two dot
  /// products, as their product is then not finite either.
  template <class T>
  __device__ __forceinline__ void flag_overflow() {
#pragma unroll
    for (int row = 0; row < (dots_may_overflow<T> ? rows : 0); ++row) {
      float probe = 0;
#pragma unroll
      for (int key = 0; key < keys; key += 2) probe = fmaf(at(row, key), at(row, key + 1), probe);
      at(row, keys - 1) = fmaf(probe, 0, at(row, keys - 1));
    }
  }

  float fragments[RowSlabs][2 * KeySlabs][4];
};

/// Of the warp's rows, the one that this lane holds as its `row`.
__device__ __forceinline__ int warp_row(int row) { return (8 * row) + (lane_index() / 4); }

template <class T, int Size, int RowSlabs, int KeySlabs>
class Warp {
 public:
  using Tile = Scores<RowSlabs, KeySlabs>;
  static constexpr int rows = Tile::rows;

  __device__ __forceinline__ Warp() {
#pragma unroll
    for (int row = 0; row < rows; ++row) most[row] = -INFINITY;
  }

  __device__ __forceinline__ static Tile dot_products(const Params& params, const char* q,
                                                      const char* k) {
    Tile scores{};
    if constexpr (KeySlabs == 1) {
      // Two chains of dependent MMAs are half as long as one.
      Tile others{};
      add_dots<0, steps / 2>(scores, q, k);
      add_dots<steps / 2, steps>(others, q, k);
#pragma unroll
      for (int i = 0; i < rows * Tile::keys; ++i)
        scores.at(i % rows, i / rows) += others.at(i % rows, i / rows);
    } else {
      add_dots<0, three_quarters>(scores, q, k);
      if (params.keys_fill_size) add_dots<three_quarters, steps>(scores, q, k);
    }
    return scores;
  }

  /// Takes in a tile's logits and its values. With `may_skip` it looks whether any key is kept.
  __device__ __forceinline__ void add(const Params& params, Tile& logits, const char* v,
                                      bool may_skip) {
    const float unit = params.scaling.binary_unit;
    float tops[rows];
    float offsets[rows];
    bool keeps_any = false;
    bool is_settled = true;
#pragma unroll
    for (int row = 0; row < rows; ++row) {
      tops[row] = logits.at(row, 0);
#pragma unroll
      for (int key = 1; key < Tile::keys; ++key)
        tops[row] = max_or_nan(tops[row], logits.at(row, key));
      offsets[row] = most[row] * unit;
      keeps_any |= tops[row] != -INFINITY;
      is_settled &= is_near(tops[row], most[row], unit) & (fabsf(offsets[row]) <= largest_offset);
    }
    if (may_skip && !__any_sync(all_lanes, keeps_any)) return;
    if (!__all_sync(all_lanes, is_settled)) raise_maxima(unit, tops, logits, offsets);

    std::uint32_t weights[KeySlabs][RowSlabs][4];
#pragma unroll
    for (int key = 0; key < Tile::keys; key += 2) {
#pragma unroll
      for (int row = 0; row < rows; ++row) {
        const float low = fast_exp2(fmaf(logits.at(row, key), unit, -offsets[row]));
        const float high = fast_exp2(fmaf(logits.at(row, key + 1), unit, -offsets[row]));
        sum[row] += low + high;
        weights[key / 4][row / 2][(key % 4) + (row % 2)] = packed_pair<T>(low, high);
      }
    }
    add_values<0, three_quarters>(weights, v);
    if (KeySlabs == 1 || params.values_fill_size) add_values<three_quarters, steps>(weights, v);
  }

  /// Each lane has summed only its own keys' weights until now.
  __device__ __forceinline__ void complete_sums() {
#pragma unroll
    for (int row = 0; row < rows; ++row) {
      sum[row] += __shfl_xor_sync(all_lanes, sum[row], 1);
      sum[row] += __shfl_xor_sync(all_lanes, sum[row], 2);
    }
  }

  /// Row r goes to `first + r * pitch`, if it is below `count`.
  __device__ __forceinline__ void store_partials(float* first, int pitch, int count) {
#pragma unroll
    for (int row = 0; row < rows; ++row) {
      if (warp_row(row) >= count) continue;
      auto* const pairs = reinterpret_cast<float2*>(first + (warp_row(row) * pitch));
#pragma unroll
      for (int i = 0; i < Size / 8; ++i) {
        pairs[(4 * i) + (lane_index() % 4)] = {total(row, 2 * i), total(row, (2 * i) + 1)};
      }
      if (lane_index() % 4 == 0) pairs[Size / 2] = {most[row], sum[row]};
    }
  }

  /// A weighted sum of values, by this lane's own rows and columns.
  __device__ __forceinline__ float& total(int row, int column) {
    return totals_[row / 2][column / 2][(row % 2 * 2) + (column % 2)];
  }

  /// A logit that is at or near the largest so far, whose weight is 1.
  float most[rows];
  float sum[rows] = {};

 private:
  /// The FMA leaves the offset's rounding error in every exponent. Beyond this it would show.
  static constexpr float largest_offset = 256;
  static constexpr int steps = Size / 16;
  /// A smaller head skips the last quarter, where there is enough to repay the branch.
  static constexpr int three_quarters = steps / 4 * 3;

  /// What this lane gives ldmatrix, for four matrices in the order of MMA's A.
  __device__ __forceinline__ static int column_major_offset() {
    return slab_offset<Size>(lane_index() % 16, lane_index() / 16);
  }

  template <int First, int Last>
  __device__ __forceinline__ static void add_dots(Tile& scores, const char* q, const char* k) {
    const int lane = lane_index();
    const int k_offset = slab_offset<Size>((lane % 8) + (lane / 16 * 8), lane / 8 % 2);
#pragma unroll
    for (int step = First; step < Last; ++step) {
      std::uint32_t a[RowSlabs][4];
#pragma unroll
      for (int i = 0; i < RowSlabs; ++i) {
        ldmatrix(a[i], shared_address(q) + moved_by(column_major_offset(), 2 * step) +
                           (i * slab_bytes<Size>));
      }
#pragma unroll
      for (int j = 0; j < KeySlabs; ++j) {
        std::uint32_t b[4];
        ldmatrix(b, shared_address(k) + moved_by(k_offset, 2 * step) + (j * slab_bytes<Size>));
#pragma unroll
        for (int i = 0; i < RowSlabs; ++i) {
          mma_m16n8k16<T>(scores.fragments[i][2 * j], a[i], {b[0], b[1]});
          mma_m16n8k16<T>(scores.fragments[i][(2 * j) + 1], a[i], {b[2], b[3]});
        }
      }
    }
  }

  template <int First, int Last>
  __device__ __forceinline__ void add_values(const std::uint32_t (&weights)[KeySlabs][RowSlabs][4],
                                             const char* v) {
#pragma unroll
    for (int j = 0; j < KeySlabs; ++j) {
#pragma unroll
      for (int step = First; step < Last; ++step) {
        std::uint32_t b[4];
        ldmatrix_transposed(b, shared_address(v) + moved_by(column_major_offset(), 2 * step) +
                                   (j * slab_bytes<Size>));
#pragma unroll
        for (int i = 0; i < RowSlabs; ++i) {
          mma_m16n8k16<T>(totals_[i][2 * step], weights[j][i], {b[0], b[1]});
          mma_m16n8k16<T>(totals_[i][(2 * step) + 1], weights[j][i], {b[2], b[3]});
        }
      }
    }
  }

  /// Weights may reach 4 before the maximum is raised, so that few tiles rescale the sums.
  __device__ __forceinline__ static bool is_near(float logit, float most, float unit) {
    return (logit - most) * unit <= 2;
  }

  /// Rescales what was summed so far. A weight is then exp2(logit * unit - offset).
  __device__ __forceinline__ void raise_maxima(float unit, const float (&tops)[rows], Tile& logits,
                                               float (&offsets)[rows]) {
    float factors[rows];
    bool rescales = false;
    bool is_large = false;
#pragma unroll
    for (int row = 0; row < rows; ++row) {
      float top = max_or_nan(tops[row], __shfl_xor_sync(all_lanes, tops[row], 1));
      top = max_or_nan(top, __shfl_xor_sync(all_lanes, top, 2));
      top = is_near(top, most[row], unit) ? most[row] : max_or_nan(top, most[row]);
      factors[row] = fast_exp2(most[row] == -INFINITY ? 0 : (most[row] - top) * unit);
      rescales |= (most[row] != -INFINITY) & (most[row] != top);
      sum[row] *= factors[row];
      most[row] = top;
      offsets[row] = top == -INFINITY ? 0 : top * unit;
      is_large |= fabsf(offsets[row]) > largest_offset;
    }
    if (!__any_sync(all_lanes, rescales | is_large)) return;
#pragma unroll
    for (int i = 0; i < rows * Size / 4; ++i) total(i % rows, i / rows) *= factors[i % rows];
    if (!__any_sync(all_lanes, is_large)) return;
#pragma unroll
    for (int row = 0; row < rows; ++row) {
      const bool subtracts = fabsf(offsets[row]) > largest_offset;
#pragma unroll
      for (int key = 0; key < Tile::keys; ++key) logits.at(row, key) -= subtracts ? most[row] : 0;
      offsets[row] = subtracts ? 0 : offsets[row];
    }
  }

  float totals_[RowSlabs][Size / 8][4] = {};
};

}  // namespace gemmet::detail::cuda::kernels::mma_attention

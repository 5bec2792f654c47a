#pragma once

// One warp's 16 rows in the tensor-core kernel. Lane 4 * quad + t has rows quad and quad + 8, and
// of each 8 keys, 2 * t and the next.
//
// An f32 is split into a high and a low TF32, and three MMAs make a product (3xTF32). Tensor cores
// truncate as they accumulate, so the small products and each step's values are summed apart.

#include "backends/cuda/attention/general/tensor_chunks.cuh"
#include "backends/cuda/attention/ptx.cuh"
#include "backends/cuda/common/mma.cuh"
#include "backends/cuda/common/ptx.cuh"
#include "backends/cuda/common/shared_memory.cuh"

namespace gemmet::detail::cuda::kernels::general {

/// The low parts are scaled by this, as a TF32 drops 13 bits of a subnormal one.
inline constexpr float low_scale = 0x1p13F;

template <int Count>
struct SplitFragment {
  __device__ __forceinline__ explicit SplitFragment(const std::uint32_t (&words)[Count]) {
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      high[i] = (words[i] + 0x1000U) & 0xffffe000U;
      low[i] = __float_as_uint((__uint_as_float(words[i]) - __uint_as_float(high[i])) * low_scale);
    }
  }

  std::uint32_t high[Count];
  std::uint32_t low[Count];
};

/// An infinity makes it NaN, and the FMA kernel then does the tile again.
__device__ __forceinline__ void split_mma(float (&large)[4], float (&small)[4],
                                          const SplitFragment<4>& a, const SplitFragment<2>& b) {
  mma<float>(small, a.low, b.high);
  mma<float>(large, a.high, b.high);
  mma<float>(small, a.high, b.low);
}

template <class T>
class TensorWarp {
 public:
  static constexpr bool is_split = sizeof(T) == 4;
  static constexpr int columns = Chunks<T>::columns;
  using Scores = float[tensor_step / 8][4];

  /// A warp with no rows only copies.
  __device__ __forceinline__ TensorWarp(const Params& params, const Part& part)
      : params_(params),
        part_(part),
        first_row_(uniform_warp_index() * 16),
        has_rows_(part.has(Chunks<T>::rows()[first_row_])) {}

  __device__ __forceinline__ void add_keys(Chunks<T>& chunks, std::int64_t first_key) {
    Scores scores = {};
    Scores small = {};
#pragma unroll 1
    for (int chunk = 0; chunk < chunks.key_chunks; ++chunk) {
      const char* const k = chunks.next();
      if (has_rows_) multiply_keys(scores, small, chunk, k);
    }
    if constexpr (is_split) {
      for_each(scores, [&](float& score, int i, int j) { score += small[i][j] * (1 / low_scale); });
    }
    float factors[2] = {};
    if (has_rows_) {
      make_logits(scores, first_key);
      weigh(scores, factors);
    }
#pragma unroll
    for (int chunk = 0; chunk < tensor_value_chunks; ++chunk) {
      if (chunk >= chunks.value_chunks) break;
      const char* const v = chunks.next();
      if (has_rows_) add_values(totals_[chunk], factors, scores, v);
    }
  }

  /// Returns whether all of this thread's results are finite.
  __device__ __forceinline__ bool write(int first_column) {
    float check = 0;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      RunningSoftmax<float> softmax = softmax_[half];
      softmax.sum += __shfl_xor_sync(~0U, softmax.sum, 1);
      softmax.sum += __shfl_xor_sync(~0U, softmax.sum, 2);
      if (!part_.has(row(half))) continue;
      const RowWriter<T> writer{params_, part_, row(half), softmax, first_column + t() == 0};
#pragma unroll
      for (int chunk = 0; chunk < tensor_value_chunks; ++chunk) {
        const auto& totals = totals_[chunk];
        const int first = first_column + (chunk * columns);
#pragma unroll
        for (int i = 0; i < columns / 4; ++i)
          check = fmaf(totals[i / 2][(2 * half) + (i % 2)], 0, check);
        if constexpr (is_split) {
#pragma unroll
          for (int j = 2 * half; j < (2 * half) + 2; ++j) {
            writer.write(first + (8 * t()) + (j % 2 * 4),
                         Chunk<float, 4>{{totals[0][j], totals[1][j], totals[2][j], totals[3][j]}});
          }
        } else {
#pragma unroll
          for (int i = 0; i < columns / 8; ++i) {
            writer.write(first + (8 * i) + (2 * t()),
                         Chunk<float, 2>{{totals[i][2 * half], totals[i][(2 * half) + 1]}});
          }
        }
      }
    }
    return check == 0;
  }

 private:
  using Totals = float[columns / 8][4];

  __device__ __forceinline__ static int lane() { return threadIdx.x % 32; }
  __device__ __forceinline__ static int t() { return threadIdx.x % 4; }
  __device__ __forceinline__ const Row& row(int half) const {
    return Chunks<T>::rows()[first_row_ + (lane() / 4) + (8 * half)];
  }

  template <int Count, class Visit>
  __device__ __forceinline__ static void for_each(float (&fragments)[Count][4],
                                                  const Visit& visit) {
#pragma unroll
    for (int i = 0; i < 4 * Count; ++i) visit(fragments[i / 4][i % 4], i / 4, i % 4);
  }

  __device__ __forceinline__ void multiply_keys(Scores& scores, Scores& small, int chunk,
                                                const char* k) const {
    const int size = static_cast<int>(params_.head_size) - (chunk * columns);
#pragma unroll
    for (int vector = 0; vector < 8; vector += 2) {
      // Half a chunk of zeros repays the branch.
      if (vector == 4 && size <= columns / 2) break;
      std::uint32_t a[4];
      ldmatrix(a, shared_address(Chunks<T>::q(chunk)) +
                      offset_in_chunk(first_row_ + (lane() % 16), vector + (lane() / 16)));
      const SplitFragment split_a{a};
      const unsigned first = shared_address(k) + offset_in_chunk((lane() % 8) + (lane() / 16 * 8),
                                                                 vector + (lane() / 8 % 2));
#pragma unroll
      for (int i = 0; i < tensor_step / 8; i += 2) {
        std::uint32_t b[4];
        ldmatrix(b, first + (8 * i * tensor_row_bytes));
#pragma unroll
        for (int j = 0; j < 2; ++j) {
          const std::uint32_t keys[2] = {b[2 * j], b[(2 * j) + 1]};
          if constexpr (is_split) {
            split_mma(scores[i + j], small[i + j], split_a, SplitFragment{keys});
          } else {
            mma<T>(scores[i + j], a, keys);
          }
        }
      }
    }
  }

  __device__ __forceinline__ void make_logits(Scores& scores, std::int64_t first_key) const {
    if (params_.softcap != 0) {
      for_each(scores, [&](float& score, int, int) { score = checked_score(params_, score, 0.F); });
    } else {
      const auto scale = static_cast<float>(params_.scale);
      for_each(scores, [&](float& score, int, int) { score = nan_if_infinite(score * scale); });
    }
    int begins[2];
    int ends[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      begins[half] = clamped(row(half).band.begin - first_key, 0, tensor_step);
      ends[half] = clamped(row(half).band.end - first_key, 0, tensor_step);
    }
    const auto key_of = [](int i, int j) { return (8 * i) + (2 * t()) + (j % 2); };
    const auto is_kept = [&](int i, int j) {
      return key_of(i, j) >= begins[j / 2] && key_of(i, j) < ends[j / 2];
    };
    if (params_.mask.data != nullptr) {
      for_each(scores, [&](float& score, int i, int j) {
        const Row& own = row(j / 2);
        const float added = is_kept(i, j) ? mask_at<T>(params_, part_.sequence, own.head, own.query,
                                                       first_key + key_of(i, j))
                                          : -INFINITY;
        score = added == -INFINITY ? added : nan_if_infinite(score + added);
      });
    } else if (__any_sync(~0U,
                          max(begins[0], begins[1]) > 0 || min(ends[0], ends[1]) < tensor_step)) {
      for_each(scores,
               [&](float& score, int i, int j) { score = is_kept(i, j) ? score : -INFINITY; });
    }
  }

  /// Turns logits into weights. Each lane sums only its own until the end.
  __device__ __forceinline__ void weigh(Scores& scores, float (&factors)[2]) {
    float most[2] = {-INFINITY, -INFINITY};
    for_each(scores, [&](float& score, int, int j) { most[j / 2] = fmaxf(most[j / 2], score); });
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      most[half] = fmaxf(most[half], __shfl_xor_sync(~0U, most[half], 1));
      most[half] = fmaxf(most[half], __shfl_xor_sync(~0U, most[half], 2));
      factors[half] = softmax_[half].raise_to(most[half]);
      most[half] = softmax_[half].most == -INFINITY ? 0 : softmax_[half].most;
    }
    float sums[2] = {};
    for_each(scores, [&](float& score, int, int j) {
      score = fast_exp2((score - most[j / 2]) * static_cast<float>(M_LOG2E));
      sums[j / 2] += score;
    });
    softmax_[0].sum += sums[0];
    softmax_[1].sum += sums[1];
  }

  __device__ __forceinline__ static void add_values(Totals& totals, const float (&factors)[2],
                                                    const Scores& weights, const char* v) {
    if constexpr (is_split) {
      // The MMA's k runs through the even keys and then the odd ones, as the weights lie, and MMA
      // j has every fourth column from j on, so that one vector of v serves all four.
      Totals large = {};
      Totals small = {};
#pragma unroll
      for (int i = 0; i < tensor_step / 8; ++i) {
        const std::uint32_t a[4] = {__float_as_uint(weights[i][0]), __float_as_uint(weights[i][2]),
                                    __float_as_uint(weights[i][1]), __float_as_uint(weights[i][3])};
        const SplitFragment split_a{a};
        const auto values_of = [&](int key) {
          return *reinterpret_cast<const Chunk<std::uint32_t, 4>*>(
              v + (8 * i * tensor_row_bytes) + offset_in_chunk(key, lane() / 4));
        };
        const auto even = values_of(2 * t());
        const auto odd = values_of((2 * t()) + 1);
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          const std::uint32_t b[2] = {even.values[j], odd.values[j]};
          split_mma(large[j], small[j], split_a, SplitFragment{b});
        }
      }
      for_each(totals, [&](float& total, int i, int j) {
        total = fmaf(total, factors[j / 2], large[i][j] + (small[i][j] * (1 / low_scale)));
      });
    } else {
      for_each(totals, [&](float& total, int, int j) { total *= factors[j / 2]; });
#pragma unroll
      for (int i = 0; i < tensor_step / 8; i += 2) {
        std::uint32_t a[4];
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          const float* const pair = &weights[i + (j / 2)][j % 2 * 2];
          a[j] = packed_pair<T>(pair[0], pair[1]);
        }
#pragma unroll
        for (int j = 0; j < columns / 8; j += 2) {
          std::uint32_t b[4];
          ldmatrix_transposed(b, shared_address(v) + (8 * i * tensor_row_bytes) +
                                     offset_in_chunk(lane() % 16, j + (lane() / 16)));
          mma_m16n8k16<T>(totals[j], a, {b[0], b[1]});
          mma_m16n8k16<T>(totals[j + 1], a, {b[2], b[3]});
        }
      }
    }
  }

  const Params& params_;
  const Part& part_;
  int first_row_;
  bool has_rows_;
  RunningSoftmax<float> softmax_[2];
  Totals totals_[tensor_value_chunks] = {};
};

}  // namespace gemmet::detail::cuda::kernels::general

#pragma once

// A warp's 32 columns of out, 32 rows at a time, from shared memory to shared memory. Rows past m
// and columns past n hold anything, and reach only outputs that are not stored. The kernel is bound
// by instructions as much as by memory, so all that depends on the columns is worked out once.

#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/common/epilogue.cuh"
#include "backends/cuda/common/mma.cuh"
#include "backends/cuda/common/ptx.cuh"
#include "backends/cuda/common/shared_memory.cuh"
#include "backends/cuda/gemm/short_k/params.hpp"

namespace gemmet::detail::cuda::kernels::short_k {

/// What a's rows are aligned to in shared memory.
enum class RowAlignment { vector, word, half_word };

/// By 16 columns, by 8 columns, by 16 rows, and then in an MMA's order.
using Sums = float[2][2][2][4];

/// With an odd n, every other row of out starts in the middle of a pair.
template <class T, RowAlignment Alignment, bool IsOddN>
class Warp {
 public:
  /// It only starts to load the bias.
  __device__ __forceinline__ Warp(const Params& params, int first_column, unsigned b_tile)
      : params_(params),
        column_(first_column + (2 * quad_lane())),
        has_second_half_(first_column + 16 < params.n),
        b_(b_tile + (16 * (lane() / 8 % 2)) +
           ((first_column + (lane() % 8) + (lane() / 16 * 8)) * params.weights.shared_pitch)) {
    const auto* const bias = static_cast<const T*>(params.epilogue.data.bias);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int column = column_ + (i / 2 * 8) + (i % 2);
      // Adding -0 changes nothing.
      bias_[i] = bias != nullptr && column < params.n
                     ? static_cast<float>(bias[column * params.bias_stride])
                     : -0.0F;
    }
    alpha_ = value_of<float>(params.epilogue.alpha);
    addend_factor_ =
        params.epilogue.data.residual != nullptr ? 1 : value_of<float>(params.epilogue.beta);
  }

  __device__ __forceinline__ void multiply(Sums& sums, const char* a_rows) const {
    const int pitch = params_.a_rows.shared_pitch;
    const int offset = Alignment == RowAlignment::vector
                           ? (lane() % 16 * pitch) + (lane() / 16 * 16)
                           : (lane() / 4 * pitch) + (4 * quad_lane());
    const char* a = a_rows + (offset & ~3);
    unsigned b = b_;
    const auto step = [&](std::uint32_t low_mask, std::uint32_t high_mask) {
      std::uint32_t a_words[2][4];
#pragma unroll
      for (int tile = 0; tile < 2; ++tile) {
        load_fragment(a_words[tile], a + (16 * tile * pitch), pitch, offset);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const std::uint32_t bits = a_words[tile][i] & (i < 2 ? low_mask : high_mask);
          a_words[tile][i] = sizeof(T) == 4 ? rounded_to_tf32(bits) : bits;
        }
      }
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        if (half == 1 && !has_second_half_) break;
        std::uint32_t b_words[4];
        ldmatrix(b_words, b + (16 * half * params_.weights.shared_pitch));
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          mma<T>(sums[half][i / 2][i % 2], a_words[i % 2], {b_words[i & 2], b_words[(i & 2) + 1]});
        }
      }
      a += step_bytes;
      b += step_bytes;
    };
#pragma unroll 1
    for (int i = 1; i < params_.k_steps; ++i) step(~0U, ~0U);
    // The last step runs into the next row, whose NaN must not meet b's zeros.
    const int left = ((params_.a_rows.length - 1) % step_bytes) + 1 - (4 * quad_lane());
    const auto mask = [](int bytes) { return bytes >= 4 ? ~0U : (bytes > 0 ? 0xffffU : 0U); };
    step(Alignment == RowAlignment::vector ? ~0U : mask(left), mask(left - 16));
  }

  /// Applies the epilogue, whose addend is in `out_rows`, and writes the results over it.
  __device__ __forceinline__ void finish(Sums& sums, char* out_rows) const {
    using Pair = Chunk<T, 2>;
    const int pitch = params_.out_rows.shared_pitch;
    char* const corner = out_rows + (lane() / 4 * pitch) + (column_ * sizeof(T));
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (half == 1 && !has_second_half_) break;
      auto& values = reinterpret_cast<float(&)[16]>(sums[half]);
      // `use(its first value, its address, whether its second exists)`, for each pair within n.
      const auto for_each_pair = [&](const auto& use) {
#pragma unroll
        for (int pair = 0; pair < 8; ++pair) {
          const int across = (16 * half) + (pair / 4 * 8);
          if (column_ + across >= params_.n) continue;
          use(values + (2 * pair), reinterpret_cast<T*>(corner + (pair % 4 * 8 * pitch)) + across,
              column_ + across + 1 < params_.n);
        }
      };
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        values[i] = fmaf(alpha_, values[i], bias_[(4 * half) + (i / 8 * 2) + (i % 2)]);
      }
      if (addend_factor_ != 0) {
        for_each_pair([&](float* own, const T* staged, bool has_second) {
          const Pair pair = IsOddN ? Pair{{staged[0], has_second ? staged[1] : T{}}}
                                   : *reinterpret_cast<const Pair*>(staged);
          own[0] = fmaf(addend_factor_, static_cast<float>(pair.values[0]), own[0]);
          own[1] = fmaf(addend_factor_, static_cast<float>(pair.values[1]), own[1]);
        });
      }
      if (params_.epilogue.activation == ActivationKind::relu) {
        activate_each<ActivationKind::relu, false>(values, 16, 0.0F, values);
      } else if (params_.epilogue.activation != ActivationKind::identity) {
        activate_all<sizeof(T) == 2>(params_.epilogue.activation,
                                     static_cast<float>(params_.epilogue.parameter), values, 16,
                                     values);
      }
      for_each_pair([&](const float* own, T* staged, bool has_second) {
        const Pair pair = narrowed<T>({own[0], own[1]});
        if constexpr (IsOddN) {
          staged[0] = pair.values[0];
          if (has_second) staged[1] = pair.values[1];
        } else {
          *reinterpret_cast<Pair*>(staged) = pair;
        }
      });
    }
  }

 private:
  __device__ __forceinline__ static int lane() { return threadIdx.x % 32; }
  __device__ __forceinline__ static int quad_lane() { return threadIdx.x % 4; }

  /// `first` is the word that holds the byte at this thread's `offset`.
  __device__ __forceinline__ static void load_fragment(std::uint32_t (&words)[4], const char* first,
                                                       [[maybe_unused]] int pitch,
                                                       [[maybe_unused]] int offset) {
    if constexpr (Alignment == RowAlignment::vector) {
      ldmatrix(words, shared_address(first));
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const auto* const word =
            reinterpret_cast<const std::uint32_t*>(first + (i % 2 * 8 * pitch) + (i / 2 * 16));
        words[i] = Alignment == RowAlignment::word ? word[0]
                                                   : __funnelshift_r(word[0], word[1], 8 * offset);
      }
    }
  }

  const Params& params_;
  /// This thread's first.
  int column_;
  bool has_second_half_;
  unsigned b_;
  float bias_[8];
  float alpha_;
  float addend_factor_;
};

}  // namespace gemmet::detail::cuda::kernels::short_k

#pragma once

// From codes to the MMA's A fragments, with no conversion instruction. A code that is ORed into the
// mantissa of a power of two makes that number plus the code. Taking the zero away is then exact,
// and one FMA applies the scale and rounds.

#include "backends/cuda/common/any_real.cuh"
#include "backends/cuda/common/ptx.cuh"
#include "backends/cuda/packed/params.hpp"

namespace gemmet::detail::cuda::kernels::packed {

template <class T>
constexpr bool is_f16 = std::is_same_v<T, __half>;
template <class T>
using Pair = std::conditional_t<is_f16<T>, __half2, __nv_bfloat162>;

template <class T>
__device__ __forceinline__ Pair<T> as_pair(std::uint32_t word) {
  return as_chunk<Pair<T>>(word).values[0];
}
template <class Value>
__device__ __forceinline__ std::uint32_t as_word(Value value) {
  return as_chunk<std::uint32_t>(value).values[0];
}
template <class T>
__device__ __forceinline__ std::uint32_t rounded_pair(float low, float high) {
  if constexpr (is_f16<T>) {
    return as_word(__floats2half2_rn(low, high));
  } else {
    return as_word(__floats2bfloat162_rn(low, high));
  }
}

/// (word & mask) | exponent, or the same of ~word, as one LOP3.
template <bool Inverts = false>
__device__ __forceinline__ std::uint32_t into_mantissa(std::uint32_t word, std::uint32_t mask,
                                                       std::uint32_t exponent) {
  std::uint32_t result = 0;
  asm("lop3.b32 %0, %1, %2, %3, %4;"
      : "=r"(result)
      : "r"(word), "r"(mask), "r"(exponent), "n"(Inverts ? 0xae : 0xea));
  return result;
}

/// Unpacks a warp's two tiles. Each lane decodes the records of one of their 32 rows, and shuffles
/// hand those to the lanes whose fragments have that row.
template <class T, int Bits>
class Unpacker {
 public:
  /// The words of a lane's codes that make one fragment.
  static constexpr int fragment_words = Bits / 4;

  /// `matrix` and `tile` are those of this lane's side. With no matrix it reads nothing.
  __device__ __forceinline__ Unpacker(const Weights& weights, const unsigned char* matrix, int tile)
      : weights_(weights) {
    const int row = threadIdx.x % packed_tile;
    const bool is_wide = weights.scale_dtype == DType::f32;
    const int scale_bytes = is_wide ? 4 : 2;
    scale_at_ = opaque((row * scale_bytes) & ~3);
    zero_at_ =
        opaque((packed_tile * scale_bytes) + (weights.zeros == Zeros::codes ? row : scale_at_));
    to_top_ = opaque(is_wide ? 0x3210 : (row % 2 == 0 ? 0x1044 : 0x3244));
    if constexpr (is_f16<T>) {
      if (matrix != nullptr) {
        range_ = reinterpret_cast<const float*>(matrix +
                                                weights.ranges_offset)[(tile * packed_tile) + row];
      }
      bias_ = Bits == 4 && row >= 8 ? 64 : 1024;
    }
  }

  /// `byte_at(offset)` is the address of that byte in the record of this lane's side.
  /// Without `MayHaveOffsets` the zeros are integers, and it has no branch.
  template <bool MayHaveOffsets, class ByteAt>
  __device__ __forceinline__ void start_group(const ByteAt& byte_at) {
    constexpr float top_code = (1 << Bits) - 1;
    const float scale = real_at(byte_at(scale_at_));
    const std::uint32_t code =
        weights_.zeros == Zeros::codes ? *byte_at(zero_at_) : 1U << (Bits - 1);
    float biased_zero = __uint_as_float(0x4b000000U | code) + (bias_ - 0x1p23F);
    if (MayHaveOffsets && weights_.zeros > Zeros::codes) {
      // The nearest code serves as the zero, and leaves an offset that is no larger than a weight.
      const float given = real_at(byte_at(zero_at_));
      const bool is_offset = weights_.zeros == Zeros::offsets;
      const float zero =
          rintf(fminf(fmaxf(is_offset ? __fdividef(-given, scale) : given, 0), top_code));
      const float offset = is_offset ? fmaf(zero, scale, given) : (zero - given) * scale;
      share(rounded_pair<T>(offset * range_, 0), offsets_);
      biased_zero = zero + bias_;
    }
    share(rounded_pair<T>(scale * range_, biased_zero), scales_and_zeros_);
  }

  /// `words` are a lane's codes for 16 places of one side.
  __device__ __forceinline__ void unpack(int side, const std::uint32_t* words,
                                         std::uint32_t (&fragment)[4]) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Pair<T> own = as_pair<T>(scales_and_zeros_[side][i % 2]);
      const Pair<T> offset = as_pair<T>(offsets_[side][i % 2]);
      fragment[i] = as_word(__hfma2(__hsub2(biased_codes(words, i), Pair<T>{own.y, own.y}),
                                    Pair<T>{own.x, own.x}, Pair<T>{offset.x, offset.x}));
    }
  }

  /// What the sums of a fragment's row, or of the one 8 below, are to be multiplied by.
  __device__ __forceinline__ float inverse_range(int side, int half) const {
    // A power of two's reciprocal mirrors its exponent.
    return __uint_as_float(0x7f000000U - from_row(as_word(range_), side, half));
  }

 private:
  __device__ __forceinline__ static Pair<T> biased_codes(const std::uint32_t* words, int i) {
    constexpr std::uint32_t f16_1024 = 0x64006400;
    constexpr std::uint32_t f16_64 = 0x54005400;
    constexpr std::uint32_t bf16_128 = 0x43004300;
    if constexpr (Bits == 4 && is_f16<T>) {
      // An f16's mantissa has room for the second nibble where it lies.
      return as_pair<T>(into_mantissa(words[0] >> (i / 2 * 8), i % 2 == 0 ? 0x000f000f : 0x00f000f0,
                                      i % 2 == 0 ? f16_1024 : f16_64));
    } else if constexpr (Bits == 4) {
      return as_pair<T>(into_mantissa(words[0] >> (4 * i), 0x000f000f, bf16_128));
    } else if constexpr (is_f16<T>) {
      return as_pair<T>(__byte_perm(words[i / 2], f16_1024, i % 2 == 0 ? 0x5250 : 0x5351));
    } else {
      // A bf16's mantissa has 7 bits. The eighth chooses to take away 128 or 256.
      const std::uint32_t word = words[i / 2] >> (i % 2 * 8);
      return __hsub2(as_pair<T>(into_mantissa(word, 0x007f007f, bf16_128)),
                     as_pair<T>(into_mantissa<true>(word, 0x00800080, bf16_128)));
    }
  }

  __device__ __forceinline__ float real_at(const unsigned char* word) const {
    const std::uint32_t top =
        __byte_perm(*reinterpret_cast<const std::uint32_t*>(word), 0, to_top_);
    return weights_.scale_dtype == DType::f16 ? __high2float(as_pair<__half>(top))
                                              : __uint_as_float(top);
  }

  __device__ __forceinline__ static std::uint32_t from_row(std::uint32_t own, int side, int half) {
    return __shfl_sync(~0U, own, (side * packed_tile) + (half * 8) + (threadIdx.x % 32 / 4));
  }
  __device__ __forceinline__ static void share(std::uint32_t own, std::uint32_t (&to)[2][2]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) to[i / 2][i % 2] = from_row(own, i / 2, i % 2);
  }

  const Weights& weights_;
  int scale_at_;
  int zero_at_;
  /// The byte permutation that moves this row's number to the top of a word.
  std::uint32_t to_top_;
  float range_ = 1;
  /// What biased_codes adds to this row's codes.
  float bias_ = Bits == 4 ? 128 : -128;
  /// By side, and by a fragment's upper and lower rows.
  std::uint32_t scales_and_zeros_[2][2] = {};
  std::uint32_t offsets_[2][2] = {};
};

/// The group of a place. The last stands for those past the depth, whose rows are zeros.
__device__ __forceinline__ int group_of(const Weights& weights, int place) {
  weights.group.divmod(place);
  return min(place, weights.groups - 1);
}

}  // namespace gemmet::detail::cuda::kernels::packed

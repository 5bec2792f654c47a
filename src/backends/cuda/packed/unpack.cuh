#pragma once

// From codes to the MMA's A fragments, with no conversion instruction. A code that is ORed into the
// mantissa of a power of two makes that number plus the code. Taking the zero away is then exact.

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

/// Register `i` of a fragment, as (code + code_bias) * 2^Exponent. `words` are a lane's codes for
/// 16 places. Only a bf16 takes an Exponent, which is even.
template <class T, int Bits, int Exponent = 0>
__device__ __forceinline__ Pair<T> biased_codes(const std::uint32_t* words, int i) {
  constexpr std::uint32_t f16_1024 = 0x64006400;
  constexpr std::uint32_t f16_64 = 0x54005400;
  constexpr std::uint32_t bf16_128 = 0x10001U * (0x4300 + (128 * Exponent));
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

/// For a row of a tile.
template <class T, int Bits>
__device__ __forceinline__ float code_bias(int row) {
  if constexpr (is_f16<T>) return Bits == 4 && row >= 8 ? 64 : 1024;
  return Bits == 4 ? 128 : -128;
}

/// A word for each row that a lane's fragments have: by side, and by the upper and the lower row.
using OfRows = std::uint32_t[2][2];

/// Each lane decodes the records of one of a warp's 32 rows. This hands the results round.
__device__ __forceinline__ void share_among_rows(std::uint32_t own, OfRows& to) {
#pragma unroll
  for (int i = 0; i < 4; ++i)
    to[i / 2][i % 2] = __shfl_sync(~0U, own, (8 * i) + (threadIdx.x % 32 / 4));
}

/// A row's part of a record, as it was loaded.
struct Record {
  std::uint32_t scale;
  std::uint32_t zero;
};

/// Reads the records of this lane's row, with no branch on their format.
template <class T, int Bits>
class RecordReader {
 public:
  __device__ __forceinline__ explicit RecordReader(const Weights& weights) : weights_(weights) {
    const int row = threadIdx.x % packed_tile;
    const bool is_wide = weights.scale_dtype == DType::f32;
    const int scale_bytes = is_wide ? 4 : 2;
    scale_at_ = opaque((row * scale_bytes) & ~3);
    zero_at_ =
        opaque((packed_tile * scale_bytes) + (weights.zeros == Zeros::codes ? row : scale_at_));
    to_top_ = opaque(is_wide ? 0x3210 : (row % 2 == 0 ? 0x1044 : 0x3244));
    bias_ = code_bias<T, Bits>(row);
  }

  /// `byte_at(offset)` is the address of that byte in the record of this lane's side.
  template <bool MayHaveOffsets, class ByteAt>
  __device__ __forceinline__ Record load(const ByteAt& byte_at) const {
    const auto word_at = [&](int byte) {
      return *reinterpret_cast<const std::uint32_t*>(byte_at(byte));
    };
    Record record{word_at(scale_at_), 1U << (Bits - 1)};
    if (weights_.zeros == Zeros::codes) record.zero = *byte_at(zero_at_);
    if (MayHaveOffsets && weights_.zeros > Zeros::codes) record.zero = word_at(zero_at_);
    return record;
  }

  __device__ __forceinline__ float real_of(std::uint32_t word) const {
    const std::uint32_t top = __byte_perm(word, 0, to_top_);
    return weights_.scale_dtype == DType::f16 ? __high2float(as_pair<__half>(top))
                                              : __uint_as_float(top);
  }
  /// (code + bias) * unit, for a power of two.
  __device__ __forceinline__ float biased(std::uint32_t code, float unit = 1) const {
    return fmaf(__uint_as_float(0x4b000000U | code), unit, (bias_ - 0x1p23F) * unit);
  }
  __device__ __forceinline__ float bias() const { return bias_; }
  __device__ __forceinline__ Zeros zeros() const { return weights_.zeros; }

 private:
  const Weights& weights_;
  int scale_at_;
  int zero_at_;
  /// The byte permutation that moves this row's number to the top of a word.
  std::uint32_t to_top_;
  float bias_;
};

/// Unpacks code - zero, for zeros that are integers, and leaves the scale to the group's sums.
template <class T, int Bits>
class UnscaledGroup {
 public:
  /// Beside bf16 rows the codes are made so small that a group's sums cannot overflow.
  static constexpr int exponent = is_f16<T> ? 0 : -16;
  static constexpr float inverse_unit = 1 << -exponent;

  __device__ __forceinline__ void start(const RecordReader<T, Bits>& reader, Record record) {
    const float zero = reader.biased(record.zero, 1 / inverse_unit);
    share_among_rows(rounded_pair<T>(zero, zero), zeros_);
    share_among_rows(as_word(reader.real_of(record.scale)), scales_);
  }

  __device__ __forceinline__ void unpack(int side, const std::uint32_t* words,
                                         std::uint32_t (&fragment)[4]) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      fragment[i] = as_word(
          __hsub2(biased_codes<T, Bits, exponent>(words, i), as_pair<T>(zeros_[side][i % 2])));
    }
  }

  template <int Count>
  __device__ __forceinline__ void add_scaled(const float (&sums)[2][Count],
                                             float (&acc)[2][Count]) const {
#pragma unroll
    for (int i = 0; i < 2 * Count; ++i) {
      float& total = acc[i / Count][i % Count];
      total = __fmaf_rn(__uint_as_float(scales_[i / Count][i / 2 % 2]), sums[i / Count][i % Count],
                        total);
    }
  }

 private:
  OfRows zeros_;
  OfRows scales_;
};

/// Unpacks whole weights, rounded to T. For f16 they are multiplied by their row's range.
template <class T, int Bits>
class ScaledGroup {
 public:
  /// `matrix` and `tile` are those of this lane's side.
  __device__ __forceinline__ ScaledGroup(const Weights& weights, const unsigned char* matrix,
                                         int tile) {
    if constexpr (is_f16<T>) {
      range_ = reinterpret_cast<const float*>(
          matrix + weights.ranges_offset)[(tile * packed_tile) + (threadIdx.x % packed_tile)];
    }
  }

  template <bool MayHaveOffsets>
  __device__ __forceinline__ void start(const RecordReader<T, Bits>& reader, Record record) {
    constexpr float top_code = (1 << Bits) - 1;
    const float scale = reader.real_of(record.scale);
    float biased_zero = reader.biased(record.zero);
    if (MayHaveOffsets && reader.zeros() > Zeros::codes) {
      // The nearest code serves as the zero, and leaves an offset that is no larger than a weight.
      const float given = reader.real_of(record.zero);
      const bool is_offset = reader.zeros() == Zeros::offsets;
      const float zero =
          rintf(fminf(fmaxf(is_offset ? __fdividef(-given, scale) : given, 0), top_code));
      const float offset = is_offset ? fmaf(zero, scale, given) : (zero - given) * scale;
      share_among_rows(rounded_pair<T>(offset * range_, offset * range_), offsets_);
      biased_zero = zero + reader.bias();
    }
    share_among_rows(rounded_pair<T>(scale * range_, biased_zero), scales_and_zeros_);
  }

  template <bool MayHaveOffsets>
  __device__ __forceinline__ void unpack(int side, const std::uint32_t* words,
                                         std::uint32_t (&fragment)[4]) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Pair<T> own = as_pair<T>(scales_and_zeros_[side][i % 2]);
      const Pair<T> steps = __hsub2(biased_codes<T, Bits>(words, i), Pair<T>{own.y, own.y});
      const Pair<T> scale{own.x, own.x};
      fragment[i] =
          as_word(MayHaveOffsets ? __hfma2(steps, scale, as_pair<T>(offsets_[side][i % 2]))
                                 : __hmul2(steps, scale));
    }
  }

  /// What undoes the range in the sums of this lane's row.
  __device__ __forceinline__ float inverse_range() const {
    // A power of two's reciprocal mirrors its exponent.
    return __uint_as_float(0x7f000000U - as_word(range_));
  }

 private:
  float range_ = 1;
  OfRows scales_and_zeros_ = {};
  OfRows offsets_ = {};
};

/// `use(T{}, bits)`, with the bits as a constant.
template <class Use>
auto with_format(DType rows, int bits, const Use& use) {
  const auto with_bits = [&](auto type) {
    return bits == 4 ? use(type, std::integral_constant<int, 4>{})
                     : use(type, std::integral_constant<int, 8>{});
  };
  return rows == DType::f16 ? with_bits(__half{}) : with_bits(__nv_bfloat16{});
}

/// The group of a place. The last stands for those past the depth, whose rows are zeros.
__device__ __forceinline__ int group_of(const Weights& weights, int place) {
  weights.group.divmod(place);
  return min(place, weights.groups - 1);
}

}  // namespace gemmet::detail::cuda::kernels::packed

#pragma once

// The ways that a warp adds one row of a strip to a filter gradient's sums, which lie as an MMA's
// accumulators do. The last rows of dout stay in registers, one for each row of the filter.
//
// Each is made from two functions, which give the offset in a shared row of one of the strip's
// places: under one of the warp's units of x, and in one of its octets of dout.

#include "backends/cuda/common/ldmatrix_transposed.cuh"
#include "backends/cuda/common/raw_bits.cuh"
#include "backends/cuda/conv/grouped/ptx.cuh"
#include "backends/cuda/conv/mosaic/params.hpp"

namespace gemmet::detail::cuda::kernels::mosaic {

template <class Word, int Rows, int Count>
__device__ __forceinline__ void shift_rows(Word (&rows)[Rows][Count]) {
#pragma unroll
  for (int r = Rows - 1; r > 0; --r) memcpy(rows[r], rows[r - 1], sizeof rows[r]);
}

__device__ __forceinline__ float word_at(const Image& image, const char* row, int place,
                                         int offset) {
  return *reinterpret_cast<const float*>(row + (place * image.place_bytes) + offset);
}

/// On tensor cores. The MMA's k runs along the strip. Operand A is two units, and B an octet.
template <class T, int Units, int Rows, int Octets>
class MmaProducts {
 public:
  using Bits = RawBits<sizeof(T)>;
  static constexpr int unrolled_rows = stage_rows;

  template <class OfUnit, class OfOctet>
  __device__ __forceinline__ MmaProducts(const Tiled& params, const OfUnit& of_unit,
                                         const OfOctet& of_octet) {
    const int lane = threadIdx.x % 32;
    if constexpr (is_tf32) {
#pragma unroll
      for (int u = 0; u < Units; ++u) {
        x_offsets_[u] = of_unit(u, lane % 4) + (lane / 4 * params.x.channel_bytes);
      }
#pragma unroll
      for (int o = 0; o < Octets; ++o) {
        y_offsets_[o] = of_octet(o, lane % 4) + (lane / 4 * params.y.channel_bytes);
      }
    } else {
#pragma unroll
      for (int u = 0; u < Units; u += 2) {
        x_offsets_[u / 2] = of_unit(u + (lane / 8 % 2), (lane % 8) + (lane / 16 * 8));
      }
      y_offsets_[0] = of_octet(lane / 16, lane % 16);
    }
  }

  __device__ __forceinline__ void add_row(const Tiled& params, const char* x, const char* y) {
    shift_rows(b_);
    if constexpr (is_tf32) {
#pragma unroll
      for (int i = 0; i < 4 * Octets; ++i)
        b_[0][i] = tf32_at(params.y, y, i % 4, y_offsets_[i / 4]);
    } else {
      ldmatrix_transposed(b_[0], shared_address(y) + y_offsets_[0]);
    }
    // In TF32 an MMA takes half the strip.
#pragma unroll
    for (int word = 0; word < words; word += 2) {
#pragma unroll
      for (int pair = 0; pair < Units / 2; ++pair) {
        std::uint32_t a[4];
        if constexpr (is_tf32) {
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            a[i] = tf32_at(params.x, x, word + (i / 2), x_offsets_[(2 * pair) + (i % 2)]);
          }
        } else {
          ldmatrix_transposed(a, shared_address(x) + x_offsets_[pair]);
        }
#pragma unroll
        for (int r = Rows - 1; r >= 0; --r) {
#pragma unroll
          for (int o = 0; o < Octets; ++o) {
            const int first = (words * o) + word;
            mma<T>(sums[r][pair][o], a, {b_[r][first], b_[r][first + 1]});
          }
        }
      }
    }
  }

  float sums[Rows][Units / 2][Octets][4] = {};

 private:
  static constexpr bool is_tf32 = sizeof(T) == 4;
  /// A lane's, of an octet's row.
  static constexpr int words = sizeof(T);

  /// A lane has one place in each quarter of the strip.
  __device__ __forceinline__ static std::uint32_t tf32_at(const Image& image, const char* row,
                                                          int quarter, int offset) {
    return rounded_to_tf32(__float_as_uint(word_at(image, row, 4 * quarter, offset)));
  }

  int x_offsets_[is_tf32 ? Units : Units / 2];
  int y_offsets_[is_tf32 ? Octets : 1];
  std::uint32_t b_[Rows][words * Octets] = {};
};

/// On CUDA cores, for strict f32. A lane has one channel of each unit, by two filters.
template <int Units, int Rows>
class FmaProducts {
 public:
  using Bits = std::uint32_t;
  static constexpr int unrolled_rows = 1;

  template <class OfUnit, class OfOctet>
  __device__ __forceinline__ FmaProducts(const Tiled& params, const OfUnit& of_unit,
                                         const OfOctet& of_octet)
      : y_offset_(of_octet(0, 0) + (2 * (threadIdx.x % 4) * params.y.channel_bytes)) {
#pragma unroll
    for (int u = 0; u < Units; ++u) {
      x_offsets_[u] = of_unit(u, 0) + (threadIdx.x % 32 / 4 * params.x.channel_bytes);
    }
  }

  __device__ __forceinline__ void add_row(const Tiled& params, const char* x, const char* y) {
    shift_rows(dout_);
#pragma unroll
    for (int i = 0; i < 2 * strip_places; ++i) {
      dout_[0][i] = word_at(params.y, y, i / 2, y_offset_ + (i % 2 * params.y.channel_bytes));
    }
#pragma unroll
    for (int u = 0; u < Units; ++u) {
      // A 3x3 layer in groups of 8 has half the units.
      if (u == Units / 2 && params.units <= u) break;
#pragma unroll
      for (int place = 0; place < strip_places; ++place) {
        const float input = word_at(params.x, x, place, x_offsets_[u]);
#pragma unroll
        for (int i = 0; i < 2 * Rows; ++i) {
          sums[i / 2][u / 2][0][(2 * (u % 2)) + (i % 2)] +=
              input * dout_[i / 2][(2 * place) + (i % 2)];
        }
      }
    }
  }

  float sums[Rows][Units / 2][1][4] = {};

 private:
  int x_offsets_[Units];
  int y_offset_;
  float dout_[Rows][2 * strip_places] = {};
};

}  // namespace gemmet::detail::cuda::kernels::mosaic

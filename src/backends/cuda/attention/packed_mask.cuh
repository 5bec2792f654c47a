#pragma once

// How a PackedMask is written and read.

#include "backends/cuda/attention/packed_mask.hpp"
#include "backends/cuda/attention/ptx.cuh"
#include "backends/cuda/common/ptx.cuh"
#include "backends/cuda/common/target.hpp"

namespace gemmet::detail::cuda::kernels {

/// Each warp of a block packs one unit.
inline int packing_blocks(const PackedMask& packed) {
  constexpr int warps = block_threads / 32;
  return static_cast<int>((packed.units() + warps - 1) / warps);
}

template <class T>
__device__ __forceinline__ void pack_mask(const AttentionParams& params, const PackedMask& packed,
                                          int block) {
  const int lane = static_cast<int>(threadIdx.x % 32);
  const int unit = (block * (block_threads / 32)) + static_cast<int>(threadIdx.x / 32);
  int batch = unit;
  const int column = (packed.columns.divmod(batch) * PackedMask::unit_rows) + (2 * (lane % 4));
  const int row = (packed.rows.divmod(batch) * PackedMask::unit_rows) + (lane / 4);
  const int head = packed.heads.divmod(batch);
  if (batch >= packed.batches) return;

  const HeadArray& mask = params.mask;
  const bool of_keys = packed.rows_are_keys;
  const std::int64_t row_stride = of_keys ? mask.column : mask.row;
  const std::int64_t column_stride = of_keys ? mask.row : mask.column;
  const int rows = static_cast<int>(of_keys ? params.keys : params.queries) - row;
  const int columns = static_cast<int>(of_keys ? params.queries : params.keys) - column;
  float entries[8];
  const auto load = [&](auto bits, const auto& value_of) {
    const auto* const first = static_cast<const decltype(bits)*>(mask.data) + (batch * mask.batch) +
                              (head * mask.head) + (row * row_stride) + (column * column_stride);
    std::uint32_t words[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int down = i / 2 % 2 * 8;
      const int right = (i / 4 * 8) + (i % 2);
      words[i] = load_or_zero(first + (down * row_stride) + (right * column_stride),
                              down < rows && right < columns);
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) entries[i] = value_of(words[i]);
  };
  if (params.mask_dtype == DType::u8) {
    load(std::uint8_t{}, [](std::uint32_t word) { return word != 0 ? 0 : -INFINITY; });
  } else {
    load(std::uint16_t{},
         [&](std::uint32_t word) { return unpacked_pair<T>(word).x * packed.entry_factor; });
  }
  const auto pair = [&](int i) { return packed_pair<T>(entries[2 * i], entries[(2 * i) + 1]); };
  packed.data[(std::int64_t{unit} * 32) + lane] = {pair(0), pair(1), pair(2), pair(3)};
}

/// A warp's entries for a block of 2 * Count columns, which are loaded a block ahead.
template <class T, int Count>
class MaskEntries {
 public:
  /// `row` and `column` are multiples of a unit's. Rows that do not exist get any entries.
  __device__ __forceinline__ void load(const PackedMask& packed, int batch, int head, int row,
                                       int column) {
    const int of_head =
        (min(batch, packed.batches - 1) * packed.heads.size()) + min(head, packed.heads.size() - 1);
    const int of_row = (of_head * packed.rows.size()) +
                       min(max(row, 0) / PackedMask::unit_rows, packed.rows.size() - 1);
    unit_ = (of_row * packed.columns.size()) + (column >> 4);
    load_units(packed);
  }

  /// If there is none it loads the same again, as a branch would hold the old entries' registers.
  __device__ __forceinline__ void load_next(const PackedMask& packed, bool exists) {
    unit_ += exists ? Count / 8 : 0;
    load_units(packed);
  }

  /// Turns dot products into scores.
  __device__ __forceinline__ void apply(const PackedMask& packed, float (&s)[Count]) const {
#pragma unroll
    for (int i = 0; i < Count; i += 2) {
      const float2 pair = unpacked_pair<T>(words_[i / 2]);
      s[i] = fmaf(s[i], packed.dot_factor, pair.x);
      s[i + 1] = fmaf(s[i + 1], packed.dot_factor, pair.y);
    }
  }

 private:
  __device__ __forceinline__ void load_units(const PackedMask& packed) {
    const uint4* const first = advanced(packed.data + (threadIdx.x % 32), unit_, 32);
#pragma unroll
    for (int i = 0; i < Count / 2; i += 4) {
      asm volatile("ld.global.v4.b32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(words_[i]), "=r"(words_[i + 1]), "=r"(words_[i + 2]), "=r"(words_[i + 3])
                   : "l"(first + (8 * i)));
    }
  }

  int unit_;
  std::uint32_t words_[Count / 2];
};

}  // namespace gemmet::detail::cuda::kernels

#pragma once

// The memory of one packed matrix. C++17, for nvcc.
//
// Outputs come in tiles of 16, and k in blocks of 64. There are three planes:
//
//   codes     [tile][block]   one unit of 16 x 64 codes, in the device's arrangement
//   records   [tile][group]   16 scales, and then 16 zeros if there are any
//   ranges    [tile][16]      f32: the power of two that takes a row's weights into f16's range
//
// Padding holds codes and scales of 0.

#include <cstdint>
#include <gemmet/dtype.hpp>

#include "core/inline.hpp"

namespace gemmet::detail {

inline constexpr int packed_tile = 16;
inline constexpr int packed_block = 64;
/// A stored group's size is a multiple of this.
inline constexpr int packed_group_step = 32;

/// What a group has beside its scale.
enum class Zeros : std::uint8_t {
  /// Nothing: a weight is (code - 2^(bits - 1)) * scale.
  middle,
  /// A u8 below 2^bits: (code - zero) * scale.
  codes,
  /// Any number, of the scales' dtype: (code - zero) * scale.
  floats,
  /// The same, but it is added last: code * scale + offset.
  offsets,
};

/// The order of the codes in a unit.
enum class Arrangement : std::uint8_t {
  /// For the CPU: a vector of 16 words has one word of neighbouring k for each output.
  lanes,
  /// For NVIDIA: each lane of a warp loads its parts of the MMA's A fragments as 16 bytes.
  fragments,
};

struct PackedFormat {
  std::int64_t n = 0;
  /// The places along k that hold weights. With an order, that may be more than a's columns.
  std::int64_t depth = 0;
  /// The places in a group. The last group may have fewer.
  std::int64_t group = 0;
  /// 4 or 8, or 0 for weights that are not packed.
  int bits = 0;
  /// f16, bf16 or f32.
  DType scale_dtype = DType::f32;
  Zeros zeros = Zeros::middle;
  Arrangement arrangement = Arrangement::lanes;
  /// For a piece of a matrix's outputs, which starts at its own codes: the tiles that it leaves
  /// out.
  std::int64_t tiles_before = 0;
  std::int64_t tiles_after = 0;

  GEMMET_INLINE std::int64_t tiles() const { return (n + packed_tile - 1) / packed_tile; }
  GEMMET_INLINE std::int64_t blocks() const { return (depth + packed_block - 1) / packed_block; }
  GEMMET_INLINE std::int64_t groups() const { return (depth + group - 1) / group; }

  GEMMET_INLINE int unit_bytes() const { return packed_tile * packed_block * bits / 8; }
  GEMMET_INLINE int scale_bytes() const { return scale_dtype == DType::f32 ? 4 : 2; }
  GEMMET_INLINE int zero_bytes() const {
    if (zeros == Zeros::middle) return 0;
    return zeros == Zeros::codes ? 1 : scale_bytes();
  }
  GEMMET_INLINE int record_bytes() const { return packed_tile * (scale_bytes() + zero_bytes()); }

  GEMMET_INLINE std::int64_t tile_code_bytes() const { return blocks() * unit_bytes(); }
  GEMMET_INLINE std::int64_t tile_record_bytes() const { return groups() * record_bytes(); }

  /// In bytes, from the first code.
  GEMMET_INLINE std::int64_t records_offset() const {
    return ((tiles() + tiles_after) * tile_code_bytes()) + (tiles_before * tile_record_bytes());
  }
  GEMMET_INLINE std::int64_t ranges_offset() const {
    return records_offset() + ((tiles() + tiles_after) * tile_record_bytes()) +
           (tiles_before * packed_tile * 4);
  }
  /// Of the whole matrix. Each of a stack starts on a cache line.
  GEMMET_INLINE std::int64_t bytes() const {
    const std::int64_t each =
        tile_code_bytes() + tile_record_bytes() + (std::int64_t{packed_tile} * 4);
    return (((tiles_before + tiles() + tiles_after) * each) + 127) / 128 * 128;
  }

  /// Where a code is in its unit, in bits, for a row below 16 and a place below 64.
  GEMMET_INLINE int bit_of(int row, int place) const {
    const int per_word = 32 / bits;
    if (arrangement == Arrangement::lanes) {
      return (32 * ((place / per_word * packed_tile) + row)) + (place % per_word * bits);
    }
    // A fragment has 16 places in four registers of two. The two lie in the halves of a word.
    const int lane = (row % 8 * 4) + (place % 8 / 2);
    const int pair = (place / 8 * 2) + (row / 8);
    const int word = pair / (per_word / 2);
    return (32 * ((word / 4 * 128) + (4 * lane) + (word % 4))) + (place % 2 * 16) +
           (pair % (per_word / 2) * bits);
  }
};

/// A row's range takes the largest finite scale, or weight that any code could give, to between
/// 2^14 and 2^15, if it can: a range is from 2^-126 to 2^126, and 1 where all of those are 0.
inline constexpr int packed_range_exponent = 14;

}  // namespace gemmet::detail

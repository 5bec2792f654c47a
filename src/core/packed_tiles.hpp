#pragma once

// Writing and reading packed matrices on the host, a tile at a time.

#include <array>
#include <cstddef>
#include <vector>

#include "core/packed_format.hpp"

namespace gemmet::detail {

/// 16 rows of codes, one a byte, with their groups' scales and zeros.
class PlainTile {
 public:
  /// It has room for whole blocks, and holds 0 everywhere.
  PlainTile(std::int64_t places, std::int64_t groups);

  std::uint8_t* codes(int row) { return codes_.data() + (row * stride_); }
  float* scales(int row) { return numbers_.data() + (row * groups_); }
  /// Or its offsets. They are not looked at for Zeros::middle.
  float* zeros(int row) { return scales(packed_tile + row); }
  const std::uint8_t* codes(int row) const { return codes_.data() + (row * stride_); }
  const float* scales(int row) const { return numbers_.data() + (row * groups_); }
  const float* zeros(int row) const { return scales(packed_tile + row); }

  /// From one row's codes to the next one's.
  static std::int64_t stride_for(std::int64_t places);

 private:
  std::int64_t stride_;
  std::int64_t groups_;
  std::vector<std::uint8_t> codes_;
  std::vector<float> numbers_;
};

/// Threads may share one. Its tiles have the format's depth and groups.
class TileCodec {
 public:
  explicit TileCodec(const PackedFormat& format);

  PlainTile blank() const { return {format_.depth, format_.groups()}; }
  /// Fills tile `index` of all three planes, after padding `tile` past the format's n and depth.
  /// The format must hold each scale and zero exactly.
  void write(PlainTile& tile, std::byte* matrix, std::int64_t index) const;
  void read(const std::byte* matrix, std::int64_t index, PlainTile& tile) const;

  double weight(int code, float scale, float zero) const {
    if (format_.zeros == Zeros::offsets) return (code * double{scale}) + zero;
    return (code - (format_.zeros == Zeros::middle ? middle() : double{zero})) * scale;
  }

 private:
  double middle() const { return 1 << (format_.bits - 1); }
  void pad(PlainTile& tile, int rows) const;
  float range_of(PlainTile& tile, int row) const;

  PackedFormat format_;
  /// For each code of a unit, in the order of its bits: where a PlainTile has it.
  std::array<std::int64_t, std::size_t{packed_tile} * packed_block> sources_{};
};

}  // namespace gemmet::detail

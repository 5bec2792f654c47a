#include "core/packed_tiles.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <gemmet/float16.hpp>

#include "core/integers.hpp"

namespace gemmet::detail {
namespace {

/// Calls `visit(T{})` with the type that holds a scale, or a zero that is a code.
template <class Visit>
void with_stored_type(DType dtype, const Visit& visit) {
  switch (dtype) {
    case DType::f16: return visit(Float16{});
    case DType::bf16: return visit(BFloat16{});
    case DType::u8: return visit(std::uint8_t{});
    default: return visit(float{});
  }
}

/// Calls `visit(T{}, offset, number)` with each scale and zero of a tile: its stored type, its
/// offset in bytes from the matrix's start, and the float that `tile` has for it.
template <class Visit>
void for_each_number(const PackedFormat& format, std::int64_t index, PlainTile& tile,
                     const Visit& visit) {
  const std::int64_t groups = format.groups();
  const std::int64_t step = format.record_bytes();
  const auto walk = [&](DType dtype, std::int64_t first, float* numbers) {
    with_stored_type(dtype, [&](auto type) {
      for (std::int64_t group = 0; group < groups; ++group) {
        for (std::int64_t row = 0; row < packed_tile; ++row) {
          visit(type, first + (group * step) + (row * std::int64_t{sizeof type}),
                numbers[(row * groups) + group]);
        }
      }
    });
  };
  const std::int64_t first = format.records_offset() + (index * groups * step);
  walk(format.scale_dtype, first, tile.scales(0));
  if (format.zeros == Zeros::middle) return;
  walk(format.zeros == Zeros::codes ? DType::u8 : format.scale_dtype,
       first + (std::int64_t{packed_tile} * format.scale_bytes()), tile.zeros(0));
}

template <int Bits>
void write_unit(const std::uint8_t* codes, const std::int64_t* sources, std::byte* unit) {
  constexpr int per_word = 32 / Bits;
  for (int first = 0; first < packed_tile * packed_block; first += per_word) {
    std::uint32_t word = 0;
    for (int i = 0; i < per_word; ++i) {
      word |= std::uint32_t{codes[sources[first + i]]} << (i * Bits);
    }
    std::memcpy(unit + (first * Bits / 8), &word, sizeof word);
  }
}

}  // namespace

PlainTile::PlainTile(std::int64_t places, std::int64_t groups)
    : stride_(stride_for(places)),
      groups_(groups),
      codes_(packed_tile * stride_),
      numbers_(groups * 2 * packed_tile) {}

std::int64_t PlainTile::stride_for(std::int64_t places) {
  // An odd number of cache lines, so that the rows fall in different sets.
  return (divide_up<std::int64_t>(places, packed_block) | 1) * packed_block;
}

TileCodec::TileCodec(const PackedFormat& format) : format_(format) {
  const std::int64_t stride = PlainTile::stride_for(format.depth);
  for (int row = 0; row < packed_tile; ++row) {
    for (int place = 0; place < packed_block; ++place) {
      sources_[format.bit_of(row, place) / format.bits] = (row * stride) + place;
    }
  }
}

void TileCodec::pad(PlainTile& tile, int rows) const {
  const std::int64_t places = format_.blocks() * packed_block;
  for (int row = 0; row < packed_tile; ++row) {
    std::fill(tile.codes(row) + (row < rows ? format_.depth : 0), tile.codes(row) + places, 0);
    if (row < rows) continue;
    std::fill_n(tile.scales(row), format_.groups(), 0.0F);
    std::fill_n(tile.zeros(row), format_.groups(), 0.0F);
  }
}

float TileCodec::range_of(PlainTile& tile, int row) const {
  const int top = (1 << format_.bits) - 1;
  double largest = 0;
  for (std::int64_t group = 0, groups = format_.groups(); group < groups; ++group) {
    const float scale = tile.scales(row)[group];
    const float zero = tile.zeros(row)[group];
    const double size = std::max({std::abs(weight(0, scale, zero)),
                                  std::abs(weight(top, scale, zero)), std::abs(double{scale})});
    if (std::isfinite(size)) largest = std::max(largest, size);
  }
  if (largest == 0) return 1;
  return std::ldexp(1.0F, std::clamp(packed_range_exponent - std::ilogb(largest), -126, 126));
}

void TileCodec::write(PlainTile& tile, std::byte* matrix, std::int64_t index) const {
  pad(tile,
      static_cast<int>(std::min<std::int64_t>(format_.n - (index * packed_tile), packed_tile)));
  std::array<float, packed_tile> ranges{};
  for (int row = 0; row < packed_tile; ++row) ranges[row] = range_of(tile, row);
  std::memcpy(matrix + format_.ranges_offset() + (index * sizeof ranges), ranges.data(),
              sizeof ranges);
  for_each_number(format_, index, tile, [matrix](auto type, std::int64_t offset, float number) {
    const auto stored = static_cast<decltype(type)>(number);
    std::memcpy(matrix + offset, &stored, sizeof stored);
  });
  const auto write_codes = format_.bits == 4 ? write_unit<4> : write_unit<8>;
  const std::int64_t blocks = format_.blocks();
  for (std::int64_t block = 0; block < blocks; ++block) {
    write_codes(tile.codes(0) + (block * packed_block), sources_.data(),
                matrix + (((index * blocks) + block) * format_.unit_bytes()));
  }
}

void TileCodec::read(const std::byte* matrix, std::int64_t index, PlainTile& tile) const {
  for_each_number(format_, index, tile, [matrix](auto stored, std::int64_t offset, float& number) {
    std::memcpy(static_cast<void*>(&stored), matrix + offset, sizeof stored);
    number = stored;
  });
  const int bits = format_.bits;
  const std::int64_t blocks = format_.blocks();
  for (std::int64_t block = 0; block < blocks; ++block) {
    const std::byte* const unit = matrix + (((index * blocks) + block) * format_.unit_bytes());
    std::uint8_t* const codes = tile.codes(0) + (block * packed_block);
    for (int i = 0; i < packed_tile * packed_block; ++i) {
      const int byte = std::to_integer<int>(unit[i * bits / 8]);
      codes[sources_[i]] = static_cast<std::uint8_t>((byte >> (i * bits % 8)) & ((1 << bits) - 1));
    }
  }
}

}  // namespace gemmet::detail

#include "tune/packed_sample.hpp"

#include <algorithm>
#include <numeric>
#include <random>

namespace gemmet::detail {
namespace {

/// A prime, which no kernel's share of the tiles has a factor in common with.
constexpr std::int64_t distinct_tiles = 7;

void draw_row(const PackedFormat& format, PlainTile& tile, int row, bool is_whole,
              std::minstd_rand& generator) {
  const auto below = [&](unsigned count) { return (generator() >> 8U) % count; };
  const auto number_below = [&](unsigned count) { return static_cast<float>(below(count)); };
  const unsigned codes = 1U << format.bits;
  std::generate_n(tile.codes(row), format.depth,
                  [&] { return static_cast<std::uint8_t>(below(codes)); });
  for (std::int64_t group = 0; group < format.groups(); ++group) {
    // Every dtype of scales holds 8 bits.
    const float size = is_whole ? 1 + number_below(format.bits == 4 ? 2 : 1)
                                : (128 + number_below(128)) / static_cast<float>(128 * codes);
    const float scale = tile.scales(row)[group] = below(2) == 0 ? size : -size;
    float& zero = tile.zeros(row)[group];
    zero = format.zeros == Zeros::middle ? static_cast<float>(codes) / 2 : number_below(codes);
    if (!is_whole && format.zeros >= Zeros::floats) zero /= 2;
    if (format.zeros == Zeros::offsets) zero *= std::copysign(std::exp2(std::logb(size)), -scale);
  }
}

}  // namespace

PackedSample::PackedSample(const PackedFormat& format, std::int64_t k, bool has_order,
                           unsigned seed, unsigned order_seed, Integers integers)
    : format_(format), k_(k) {
  std::minstd_rand generator{seed + 1};
  while (std::ssize(tiles_) < std::min(distinct_tiles, format.tiles())) {
    PlainTile& tile = tiles_.emplace_back(format.depth, format.groups());
    for (int row = 0; row < packed_tile; ++row) {
      draw_row(format, tile, row, integers == Integers::even && row % 2 == 0, generator);
    }
  }
  if (!has_order) return;
  order_.assign(format.depth, -1);
  std::iota(order_.begin(), order_.begin() + k, 0);
  std::shuffle(order_.begin(), order_.begin() + k, std::minstd_rand{order_seed + 1});
}

std::vector<std::byte> PackedSample::bytes() const {
  std::vector<std::byte> matrix(format_.bytes());
  const TileCodec codec{format_};
  // Only the last tile is changed by its padding.
  std::vector<PlainTile> tiles = tiles_;
  for (std::int64_t tile = 0; tile < format_.tiles(); ++tile) {
    codec.write(tiles[tile % distinct_tiles], matrix.data(), tile);
  }
  return matrix;
}

std::vector<std::byte> PackedSample::order_bytes() const {
  const std::span<const std::byte> all = std::as_bytes(order());
  return {all.begin(), all.end()};
}

std::vector<reference::Expected> PackedSample::weights(std::int64_t output, Device device,
                                                       DType rows) const {
  using reference::ZeroKind;
  const PlainTile& tile = tiles_[output / packed_tile % distinct_tiles];
  const auto row = static_cast<int>(output % packed_tile);
  std::vector<reference::PackedWeight> plain(k_);
  for (std::int64_t place = 0; place < k_; ++place) {
    const std::int64_t group = place / format_.group;
    plain[order_.empty() ? place : order_[place]] = {
        tile.codes(row)[place], tile.scales(row)[group], tile.zeros(row)[group]};
  }
  constexpr std::array kinds{ZeroKind::code, ZeroKind::code, ZeroKind::number, ZeroKind::offset};
  return reference::dequantised(plain, format_.bits, kinds[static_cast<std::size_t>(format_.zeros)],
                                device, rows);
}

}  // namespace gemmet::detail

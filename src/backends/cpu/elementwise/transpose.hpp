#pragma once

#include <cstddef>
#include <cstdint>
#include <gemmet/dtype.hpp>

namespace gemmet::detail::cpu {

/// Element (row, column) of `from` becomes (column, row) of `to`. Pitches count elements.
struct Tile {
  const std::byte* from;
  std::int64_t from_pitch;
  std::byte* to;
  std::int64_t to_pitch;
  std::int64_t rows;
  std::int64_t columns;
};

using Transpose = void (*)(Tile);
/// For elements of up to 8 bytes.
Transpose tile_transposer(DType dtype);

}  // namespace gemmet::detail::cpu

#pragma once

#include <cstdint>
#include <span>

#include "backends/cpu/common/in_bounds.hpp"
#include "backends/cpu/common/vectors.hpp"

namespace gemmet::detail::cpu {

inline constexpr LaneMask even_lanes = 0x55555555;

/// Some lanes of a packed vector, from one row of an image. Offsets count elements.
struct Piece {
  /// Where lane 0 would come from.
  std::int64_t source;
  std::int32_t destination;
  LaneMask lanes;
  /// Whether the piece before it has other lanes of the same vector.
  bool continues;
};

/// Packs evenly spaced elements of f32 rows into vectors, with zeros in the lanes that no piece
/// has. It reads no other element.
class RowPacker {
 public:
  struct Repeats {
    std::int64_t count;
    std::int64_t source_step;
    std::int64_t destination_step;
  };

  /// `stride` is between the elements of neighbouring lanes.
  RowPacker(int lanes, std::int64_t stride);

  /// The mask of a piece whose lanes from `begin` to `end` would lie at `start + lane * stride`,
  /// without those outside a row of `size`.
  LaneMask mask(std::int64_t begin, std::int64_t end, std::int64_t start, std::int64_t size) const {
    if (start + (begin * stride_) < 0 || start + ((end - 1) * stride_) >= size) {
      // A constant stride spares the divisions.
      const InBounds inside = stride_ == 1   ? InBounds{start, 1, end, size}
                              : stride_ == 2 ? InBounds{start, 2, end, size}
                                             : InBounds{start, stride_, end, size};
      begin = std::max(begin, inside.begin);
      end = std::max(begin, inside.end);
    }
    // At a stride of 2 the mask is of the two vectors that are loaded.
    return stride_ == 2 ? lanes_between(2 * begin, 2 * end) & even_lanes
                        : lanes_between(begin, end);
  }

  void pack(std::span<const Piece> pieces, const float* source, float* destination,
            const Repeats& repeats) const {
    pack_(pieces, stride_, source, destination, repeats);
  }

 private:
  using Pack = void (*)(std::span<const Piece> pieces, std::int64_t stride, const float* source,
                        float* destination, Repeats repeats);

  std::int64_t stride_;
  Pack pack_;
};

}  // namespace gemmet::detail::cpu

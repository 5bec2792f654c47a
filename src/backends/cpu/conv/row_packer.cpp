#include "backends/cpu/conv/row_packer.hpp"

namespace gemmet::detail::cpu {
namespace {

/// A `Stride` of 0 stands for any.
template <class Isa, int Stride>
GEMMET_INLINE void load_piece(typename Isa::Floats& vector, const float* first, LaneMask mask,
                              std::int64_t stride) {
  if constexpr (Stride == 1) {
    if (mask == lanes_between(0, Isa::lanes)) return load_vector(vector, first);
    Isa::load_masked(vector, first, mask);
  } else if constexpr (Stride == 2) {
    // The second load ends at the last element.
    constexpr int overlapping = Isa::lanes - 1;
    typename Isa::Floats next;
    if (mask == (lanes_between(0, 2 * Isa::lanes) & even_lanes)) {
      load_vector(vector, first);
      load_vector(next, first + overlapping);
    } else {
      Isa::load_masked(vector, first, mask);
      Isa::load_masked(next, first + overlapping, mask >> overlapping);
    }
    Isa::evens_and_odds(vector, next);
  } else {
    float values[Isa::lanes];
    for (int lane = 0; lane < Isa::lanes; ++lane) {
      values[lane] = (mask >> lane & 1U) != 0 ? first[lane * stride] : 0;
    }
    load_vector(vector, values);
  }
}

template <class Isa, int Stride>
GEMMET_INLINE void pack_pieces(std::span<const Piece> pieces, std::int64_t stride,
                               const float* source, float* destination,
                               RowPacker::Repeats repeats) {
  using Bits = Isa::Integers;
  for (std::int64_t repeat = 0; repeat < repeats.count; ++repeat) {
    const float* const from = source + (repeat * repeats.source_step);
    float* const to = destination + (repeat * repeats.destination_step);
    // The hardware prefetcher does not follow so many rows, a line of each at a time.
    __builtin_prefetch(from + pieces.back().source + 64);
    Bits so_far{};
    for (const Piece& piece : pieces) {
      typename Isa::Floats vector;
      load_piece<Isa, Stride>(vector, from + piece.source, piece.lanes, stride);
      if (!piece.continues) so_far = Bits{};
      so_far |= reinterpret_cast<Bits>(vector);
      store_vector(so_far, to + piece.destination);
    }
  }
}

}  // namespace

RowPacker::RowPacker(int lanes, std::int64_t stride)
    : stride_(stride), pack_(with_isa<Pack>(lanes, [&]<class Isa>(Isa) -> Pack {
        if (stride == 1) return Isa::template compiled<pack_pieces<Isa, 1>>;
        if (stride == 2) return Isa::template compiled<pack_pieces<Isa, 2>>;
        return Isa::template compiled<pack_pieces<Isa, 0>>;
      })) {}

}  // namespace gemmet::detail::cpu

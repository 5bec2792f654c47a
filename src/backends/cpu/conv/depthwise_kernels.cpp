#include "backends/cpu/conv/depthwise_kernels.hpp"

#include <utility>

#include "backends/cpu/common/in_bounds.hpp"
#include "backends/cpu/common/vectors.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cpu {
namespace {

template <class Isa, class T, bool Stores>
GEMMET_INLINE void move_band(const PixelRows* given, const Bands* given_bands) {
  const PixelRows pixels = *given;
  const Bands bands = *given_bands;
  const std::int64_t channels = bands.count * Isa::lanes;
  // For the next task, as the hardware's prefetchers do not follow a few lines of each pixel.
  constexpr std::int64_t line = 64 / sizeof(T);
  const bool prefetches = channels <= 4 * line;
  for (std::int64_t row = 0; row < pixels.rows; ++row) {
    T* pixel = reinterpret_cast<T*>(pixels.first) + (row * pixels.row_stride);
    for (std::int64_t column = 0; column < pixels.columns; ++column) {
      float* own = bands.first + (row * bands.pitch) + (column * Isa::lanes);
      for (std::int64_t channel = 0; channel < channels; channel += Isa::lanes) {
        if (prefetches) __builtin_prefetch(pixel + channel + std::max(channels, line), Stores, 2);
        typename Isa::Floats vector;
        if constexpr (Stores) {
          load_vector(vector, own);
          Isa::store(vector, pixel + channel);
        } else {
          Isa::load(vector, pixel + channel);
          store_vector(vector, own);
        }
        own += bands.step;
      }
      pixel += pixels.pixel_stride;
    }
  }
}

template <bool Stores>
MoveBand band_mover(int lanes, DType dtype) {
  return with_isa_and_type<MoveBand>(lanes, dtype, []<class Isa, class T>(Isa, T) -> MoveBand {
    return Isa::template compiled<move_band<Isa, T, Stores>>;
  });
}

/// Adds neighbouring taps. Each pixel is loaded once for all the sums that it is in.
template <class Isa, int Stride, int Taps, int Columns>
GEMMET_INLINE void add_taps(typename Isa::Floats (&sums)[Columns], const float* x,
                            const float* filter) {
  typename Isa::Floats weights[Taps];
#pragma GCC unroll 4
  for (int tap = 0; tap < Taps; ++tap) load_vector(weights[tap], filter + (tap * Isa::lanes));
#pragma GCC unroll 32
  for (int at = 0; at < ((Columns - 1) * Stride) + Taps; ++at) {
    typename Isa::Floats pixel;
    load_vector(pixel, x + (at * Isa::lanes));
#pragma GCC unroll 4
    for (int tap = 0; tap < Taps; ++tap) {
      const int start = at - tap;
      if (start >= 0 && start % Stride == 0 && start / Stride < Columns) {
        Isa::multiply_add(sums[start / Stride], pixel, weights[tap]);
      }
    }
  }
}

template <class Isa, int Stride, int Columns>
GEMMET_INLINE void multiply_columns(const BandProduct* given, const WindowAxis* down,
                                    const WindowAxis* across, std::int64_t column) {
  constexpr std::int64_t lanes = Isa::lanes;
  const BandProduct band = *given;
  const std::int64_t taps = across->taps;
  const std::int64_t tap_step = across->dilation * lanes;
  const std::int64_t sliding_taps = across->dilation == 1 ? taps - (taps % 3) : 0;
  for (std::int64_t row = 0; row < band.rows; ++row) {
    typename Isa::Floats sums[Columns];
#pragma GCC unroll 16
    for (int at = 0; at < Columns; ++at) load_vector(sums[at], band.bias);
    const std::int64_t top = band.top + (row * down->stride);
    // A constant step spares the divisions.
    const InBounds inside = down->dilation == 1
                                ? InBounds{top, 1, down->taps, band.x_rows}
                                : InBounds{top, down->dilation, down->taps, band.x_rows};
    for (std::int64_t line = inside.begin; line < inside.end; ++line) {
      const float* const x =
          band.x + ((top + (line * down->dilation)) * band.x_pitch) + (column * Stride * lanes);
      const float* const filter = band.filter + (line * taps * lanes);
      std::int64_t tap = 0;
      for (; tap < sliding_taps; tap += 3) {
        add_taps<Isa, Stride, 3>(sums, x + (tap * lanes), filter + (tap * lanes));
      }
      for (; tap < taps; ++tap) {
        add_taps<Isa, Stride, 1>(sums, x + (tap * tap_step), filter + (tap * lanes));
      }
    }
    float* const out = band.out + (((row * band.columns) + column) * lanes);
#pragma GCC unroll 16
    for (int at = 0; at < Columns; ++at) store_vector(sums[at], out + (at * lanes));
  }
}

/// Three weights and a pixel take four registers.
template <class Isa>
constexpr int most_columns_of = std::min<int>(Isa::registers - 4, BandMultiplier::Table{}.size());

template <class Isa, int Stride>
BandMultiplier::Table band_kernels() {
  return []<int... At>(std::integer_sequence<int, At...>) {
    return BandMultiplier::Table{Isa::template compiled<multiply_columns<Isa, Stride, At + 1>>...};
  }(std::make_integer_sequence<int, most_columns_of<Isa>>{});
}

}  // namespace

MoveBand band_loader(int lanes, DType dtype) { return band_mover<false>(lanes, dtype); }
MoveBand band_storer(int lanes, DType dtype) { return band_mover<true>(lanes, dtype); }

BandMultiplier::BandMultiplier(int lanes, const WindowAxis& down, const WindowAxis& across)
    : down_(down),
      across_(across),
      most_columns_(with_isa<int>(lanes, []<class Isa>(Isa) { return most_columns_of<Isa>; })),
      kernels_(with_isa<Table>(lanes, [&]<class Isa>(Isa) {
        return across.stride == 1 ? band_kernels<Isa, 1>() : band_kernels<Isa, 2>();
      })) {}

void BandMultiplier::operator()(const BandProduct& product) const {
  // In even parts, as a tile of few columns waits on the latency of its FMAs.
  std::int64_t column = 0;
  for (std::int64_t left = divide_up(product.columns, most_columns_); left > 0; --left) {
    const std::int64_t columns = divide_up(product.columns - column, left);
    kernels_[columns - 1](&product, &down_, &across_, column);
    column += columns;
  }
}

}  // namespace gemmet::detail::cpu

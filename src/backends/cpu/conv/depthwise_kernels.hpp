#pragma once

// The kernels of depthwise_conv.cpp. They work on bands, in which a pixel is one vector of f32
// channels, and the next pixel follows it.

#include <array>
#include <cstddef>
#include <cstdint>
#include <gemmet/dtype.hpp>

#include "families/window.hpp"

namespace gemmet::detail::cpu {

/// Rows of pixels in an operand's dtype, each a vector of channels. Strides count elements.
struct PixelRows {
  std::byte* first;
  std::int64_t row_stride;
  std::int64_t pixel_stride;
  std::int64_t rows;
  std::int64_t columns;
};

/// f32 bands for neighbouring vectors of channels. Distances are in floats.
struct Bands {
  float* first;
  /// From one row to the next.
  std::int64_t pitch;
  std::int64_t count;
  /// From one band to the next.
  std::int64_t step;
};

/// Converts each pixel's vectors, from or to their bands.
using MoveBand = void (*)(const PixelRows*, const Bands*);
MoveBand band_loader(int lanes, DType dtype);
MoveBand band_storer(int lanes, DType dtype);

/// A band of x has its padding at the sides. That above and below it is skipped.
struct BandProduct {
  const float* x;
  std::int64_t x_pitch;
  std::int64_t x_rows;
  /// The row of the band, perhaps negative, at which the first window starts.
  std::int64_t top;
  /// A vector for each tap.
  const float* filter;
  const float* bias;
  /// Dense.
  float* out;
  std::int64_t rows;
  std::int64_t columns;
};

class BandMultiplier {
 public:
  /// `across` has a stride of 1 or 2. Both have their taps.
  BandMultiplier(int lanes, const WindowAxis& down, const WindowAxis& across);

  void operator()(const BandProduct& product) const;

  /// Takes so many columns, from `column` on, down all the rows.
  using Kernel = void (*)(const BandProduct* product, const WindowAxis* down,
                          const WindowAxis* across, std::int64_t column);
  /// By columns, less one.
  using Table = std::array<Kernel, 14>;

 private:
  WindowAxis down_;
  WindowAxis across_;
  std::int64_t most_columns_;
  Table kernels_;
};

}  // namespace gemmet::detail::cpu

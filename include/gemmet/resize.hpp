#pragma once

#include <cstdint>
#include <gemmet/context.hpp>
#include <gemmet/export.hpp>
#include <gemmet/view.hpp>

namespace gemmet {

/// As in PyTorch's interpolate.
enum class ResizeMode : std::uint8_t {
  /// Place i takes x's place floor(i * size of x / size of out).
  nearest = 0,
  /// Linear, bilinear or trilinear, with no antialiasing.
  linear = 1,
};

struct ResizeOptions {
  ResizeMode mode = ResizeMode::nearest;
  /// For `linear`: whether the corner pixels' centres coincide, and not the images' edges.
  bool align_corners = false;
};

/// Resamples images `[N, C, spatial...]` of f16, bf16, f32 or f64, with one to three spatial
/// dimensions, to out's sizes.
GEMMET_API void resize(Context& ctx, const ConstView& x, const View& out,
                       const ResizeOptions& options = {});

/// x's shape with `size`, which is one number or one per spatial dimension.
GEMMET_API Dims resize_shape(const Dims& x, const Dims& size);

}  // namespace gemmet

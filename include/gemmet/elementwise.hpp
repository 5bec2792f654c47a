#pragma once

// Elementwise operations of one input. out has x's shape, and may be x
// itself: the same memory, dtype and strides.

#include <gemmet/activation.hpp>
#include <gemmet/context.hpp>
#include <gemmet/export.hpp>
#include <gemmet/scalar.hpp>
#include <gemmet/view.hpp>

namespace gemmet {

struct ActivateOptions {
  Scalar alpha = 1;
  /// With beta 0, out is not read.
  Scalar beta = 0;
};

/// out = alpha * activation(x) + beta * out, for f16, bf16, f32 or f64.
GEMMET_API void activate(Context& ctx, const ConstView& x, Activation activation, const View& out,
                         const ActivateOptions& options = {});

/// out = activation(gate) * x, as in SwiGLU and GeGLU. gate has x's dtype and broadcasts against
/// it, and out may be either.
GEMMET_API void gated_activate(Context& ctx, const ConstView& x, const ConstView& gate,
                               Activation activation, const View& out);

/// out = x, between any two layouts and dtypes. Either may be on the host, as in Context::copy.
///
/// Each value is rounded once, to nearest even. An integer dtype saturates, and turns NaN into 0.
/// E4M3 saturates too. Complex to real is refused: copy `x.real()`.
GEMMET_API void copy(Context& ctx, const ConstView& x, const View& out);

/// Sets each element of out, of any dtype, to `value` as `copy` would convert it. out is not read.
GEMMET_API void fill(Context& ctx, const Scalar& value, const View& out);

/// The shape `[N, ceil(C / width), spatial..., width]` of images with packed channels.
/// Row-major, with a width of 4 or 32, that is cuDNN's NCHW_VECT_C.
GEMMET_API Dims packed_channels_shape(const Dims& x, std::int64_t width);
/// A `copy` from `[N, C, spatial...]` into that shape. The last pack is padded with zeros.
GEMMET_API void pack_channels(Context& ctx, const ConstView& x, const View& out);
/// The inverse of pack_channels. out's shape gives the number of channels.
GEMMET_API void unpack_channels(Context& ctx, const ConstView& x, const View& out);

}  // namespace gemmet

#pragma once

// Checks of a window's arguments, for convolution and pooling.

#include <algorithm>
#include <gemmet/padding.hpp>
#include <tuple>

#include "core/errors.hpp"
#include "families/window.hpp"

namespace gemmet::detail {

/// Far beyond any image, and low enough that no sum or product of a window's terms wraps.
inline constexpr std::int64_t size_limit = std::int64_t{1} << 58U;

inline void check_sizes(const Dims& shape, std::string_view name) {
  const auto [least, most] = std::ranges::minmax(shape);
  if (least < 0 || most > size_limit) refuse(name, "{} is no shape", to_string(shape));
}

inline void check_image(const Dims& x, std::string_view name) {
  if (x.size() < 3 || x.size() > 2 + max_spatial_rank) {
    refuse(name, "needs shape (N, C) and one to three spatial sizes, not {}", to_string(x));
  }
  check_sizes(x, name);
}

/// The number for dimension `dim` of the image x.
inline std::int64_t per_dimension(const Dims& values, const Dims& x, int dim, std::int64_t least,
                                  std::string_view name) {
  if (values.size() != 1 && values.size() != x.size() - 2) {
    refuse(name, "needs one number, or one for each of {} spatial dimensions, not {}", x.size() - 2,
           to_string(values));
  }
  const std::int64_t value = values[values.size() == 1 ? 0 : dim - 2];
  if (value < least) refuse(name, "must be {} or more, not {}", least, value);
  if (value > size_limit) refuse(name, "{} is too large", value);
  return value;
}

/// The options that place a window.
struct WindowOptions {
  const Dims& stride;
  const Dims& dilation;
  const Padding& padding;

  auto fields() const {
    const auto& [steps, spacing, border] = *this;
    return std::tuple<const Dims&, const Dims&, const Dims&, const Dims&, bool>{
        steps, spacing, border.before(), border.after(), border.is_same()};
  }
};

/// The axis of a window of `taps` along dimension `dim` of the image x. Its own `taps` stays 1.
inline WindowAxis window_axis(const Dims& x, int dim, std::int64_t taps,
                              const WindowOptions& options) {
  WindowAxis axis{.stride = per_dimension(options.stride, x, dim, 1, "stride"),
                  .dilation = per_dimension(options.dilation, x, dim, 1, "dilation"),
                  .before = per_dimension(options.padding.before(), x, dim, 0, "padding"),
                  .after = per_dimension(options.padding.after(), x, dim, 0, "padding")};
  if (!options.padding.is_same() || x[dim] == 0) return axis;
  if (taps - 1 > size_limit / axis.dilation) refuse("dilation", "{} is too large", axis.dilation);
  const std::int64_t last_start = (x[dim] - 1) / axis.stride * axis.stride;
  const std::int64_t total =
      std::max<std::int64_t>(last_start + ((taps - 1) * axis.dilation) + 1 - x[dim], 0);
  axis.before = total / 2;
  axis.after = total - axis.before;
  return axis;
}

}  // namespace gemmet::detail

#pragma once

// Checks of a window's arguments, for convolution and pooling.

#include <gemmet/padding.hpp>

#include "core/errors.hpp"
#include "plan/problem.hpp"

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

inline WindowAxis window_axis(const Dims& x, int dim, const Dims& stride, const Dims& dilation,
                              const Padding& padding) {
  return {.stride = per_dimension(stride, x, dim, 1, "stride"),
          .dilation = per_dimension(dilation, x, dim, 1, "dilation"),
          .before = per_dimension(padding.before(), x, dim, 0, "padding"),
          .after = per_dimension(padding.after(), x, dim, 0, "padding")};
}

}  // namespace gemmet::detail

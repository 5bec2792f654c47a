#pragma once

// The sliding window of a convolution or of pooling.

#include <array>
#include <cstdint>
#include <gemmet/dims.hpp>

#include "plan/attributes.hpp"

namespace gemmet::detail {

inline constexpr int max_spatial_rank = 3;

/// How a window moves along one spatial dimension.
struct WindowAxis {
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  /// The padding.
  std::int64_t before = 0;
  std::int64_t after = 0;
  /// The window's size, for pooling. A convolution's is its filter's.
  std::int64_t taps = 1;

  /// The pixels from the start of a window to the end of the last of so many neighbouring ones.
  std::int64_t span(std::int64_t windows = 1) const {
    return ((windows - 1) * stride) + ((taps - 1) * dilation) + 1;
  }
  friend bool operator==(const WindowAxis&, const WindowAxis&) = default;
};

struct Window {
  std::array<WindowAxis, max_spatial_rank> axes;

  /// The axis of an image's dimension `dim`, which is 2 or more.
  WindowAxis& at(int dim) { return axes[static_cast<std::size_t>(dim - 2)]; }
  const WindowAxis& at(int dim) const { return axes[static_cast<std::size_t>(dim - 2)]; }
  bool has_padding() const;
  /// One member of each axis, for an image of this rank.
  Dims list(std::int64_t WindowAxis::* member, int rank) const;

  /// Declares that list as an attribute.
  void attribute(AttributeVisitor& visit, std::string_view name, std::int64_t WindowAxis::* member,
                 int rank);
  /// All but the taps.
  void attributes(AttributeVisitor& visit, int rank);
  friend bool operator==(const Window&, const Window&) = default;
};

}  // namespace gemmet::detail

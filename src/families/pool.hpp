#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "families/window.hpp"
#include "plan/arguments.hpp"
#include "plan/problem.hpp"

namespace gemmet::detail {

template <class T>
struct PoolOperands {
  T x{};
  T out{};
  T indices{};
  T taps{};

  static constexpr auto declaration() {
    using Self = PoolOperands;
    return std::array{
        declare(&Self::x, "x", Use::read), declare(&Self::out, "out", Use::written),
        declare(&Self::indices, "indices", Use::written | Use::optional | Use::indices),
        declare(&Self::taps, "taps", Use::written | Use::optional)};
  }
};

/// Max or average pooling of the image x, which has two or three spatial dimensions.
struct PoolProblem final : ProblemOf<PoolProblem, PoolOperands> {
  bool is_max = false;
  Window window;
  /// Whether padding counts in an average's divisor.
  bool counts_padding = false;

  /// Whether it says where each maximum is.
  bool finds_places() const { return indices || taps; }
  const char* name() const override { return is_max ? "max_pool" : "avg_pool"; }
  void attributes(AttributeVisitor& visit) override {
    visit("max", is_max);
    window.attribute(visit, "window", &WindowAxis::taps, out.rank());
    window.attributes(visit, out.rank());
    visit("count_padding", counts_padding);
  }
};

/// What a byte of `taps` can tell apart.
inline constexpr std::int64_t most_marked_taps = 256;

/// Of a window, up to 2^48.
inline std::int64_t tap_count(const Window& window) {
  std::int64_t count = 1;
  for (const WindowAxis& axis : window.axes) count *= std::min<std::int64_t>(axis.taps, 1 << 16);
  return count;
}

using PoolArguments = ArgumentsFor<PoolProblem>;

struct PoolingAxis {
  WindowAxis window;
  /// Of the image, and of out.
  std::int64_t size = 1;
  std::int64_t outputs = 1;
  PoolOperands<std::int64_t> strides;
};

/// A pooling problem with exactly three spatial dimensions: depth, height and width.
struct Pooling {
  std::int64_t images = 1;
  std::int64_t channels = 1;
  PoolOperands<std::int64_t> image_strides;
  PoolOperands<std::int64_t> channel_strides;
  std::array<PoolingAxis, max_spatial_rank> axes;
  bool counts_padding = false;
};

inline Pooling pooling_of(const PoolProblem& problem) {
  const int rank = problem.out.rank();
  Pooling pooling{problem.out.size(0),
                  problem.out.size(1),
                  problem.strides_along(0),
                  problem.strides_along(1),
                  {},
                  problem.counts_padding};
  for (int dim = 2; dim < rank; ++dim) {
    pooling.axes[static_cast<std::size_t>(dim + max_spatial_rank - rank)] = {
        problem.window.at(dim), problem.x.size(dim), problem.out.size(dim),
        problem.strides_along(dim)};
  }
  return pooling;
}

}  // namespace gemmet::detail

#pragma once

#include "backends/cpu/common/in_bounds.hpp"
#include "families/pool.hpp"

namespace gemmet::detail::cpu {

/// The taps of one window along one axis that are not in the padding.
struct Taps {
  Taps(const PoolingAxis& axis, std::int64_t index, bool counts_padding) {
    const WindowAxis& window = axis.window;
    const std::int64_t start = (index * window.stride) - window.before;
    if (window.dilation == 1) {
      first = std::max<std::int64_t>(start, 0);
      count = std::min(start + window.taps, axis.size) - first;
      skipped = first - start;
    } else {
      const InBounds inside{start, window.dilation, window.taps, axis.size};
      first = start + (inside.begin * window.dilation);
      count = inside.end - inside.begin;
      skipped = inside.begin;
    }
    divisor = counts_padding ? std::min(window.taps, axis.size + window.after - start) : count;
  }
  std::int64_t first;
  std::int64_t count;
  /// The taps before the first.
  std::int64_t skipped;
  std::int64_t divisor;
};

}  // namespace gemmet::detail::cpu

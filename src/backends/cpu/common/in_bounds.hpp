#pragma once

#include <algorithm>
#include <cstdint>

namespace gemmet::detail::cpu {

/// The range of i, from 0 to `count`, for which 0 <= start + i * step < size. The step is positive.
struct InBounds {
  InBounds(std::int64_t start, std::int64_t step, std::int64_t count, std::int64_t size)
      : begin(start >= 0 ? 0 : std::min(count, (step - 1 - start) / step)),
        end(start >= size ? begin : std::clamp((size - start + step - 1) / step, begin, count)) {}
  std::int64_t begin;
  std::int64_t end;
};

}  // namespace gemmet::detail::cpu

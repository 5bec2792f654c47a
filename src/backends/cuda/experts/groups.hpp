#pragma once

// The groups of a grouped product's rows, as a kernel parameter. groups.cuh cuts them into tiles.

#include <algorithm>
#include <cstdint>

#include "backends/cuda/common/indices.hpp"

namespace gemmet::detail::cuda::kernels::experts {

struct Groups {
  /// The running total of each group's rows.
  Indices ends;
  std::int64_t count = 0;
  std::int64_t rows = 0;

  /// The most row tiles of that height that any routing has, with those past the last end.
  std::int64_t most_row_tiles(int height) const {
    const std::int64_t occupied = std::min(count + 1, rows);
    return occupied + ((rows - occupied) / height);
  }

  /// Whether a kernel may count the rows and groups in an int.
  bool fits_int() const { return std::max(count, rows) < INT32_MAX - (1 << 16); }
};

}  // namespace gemmet::detail::cuda::kernels::experts

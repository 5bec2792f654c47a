#pragma once

#include <cstdint>

namespace gemmet::detail::cuda::kernels {

/// The elements from one row to the next, and from one column to the next.
struct RowColumnStrides {
  std::int64_t row = 0;
  std::int64_t column = 0;
};

}  // namespace gemmet::detail::cuda::kernels

#pragma once

#include <cstdint>

namespace gemmet::detail::cuda::kernels {

/// An operand of up to four dimensions, with strides in elements. An absent one is null.
struct HeadArray {
  void* data = nullptr;
  /// For a paged cache, a page's.
  std::int64_t batch = 0;
  std::int64_t head = 0;
  std::int64_t row = 0;
  std::int64_t column = 0;
};

}  // namespace gemmet::detail::cuda::kernels

#pragma once

// The parameters of norm_prologue.cuh.

#include <cstdint>

#include "core/row_math.hpp"

namespace gemmet::detail::cuda::kernels::prologue {

/// Each has a warp or more.
inline constexpr int max_rows = 8;

struct Norm {
  /// All three are contiguous and aligned. The last two may be null.
  const void* x = nullptr;
  const void* scale = nullptr;
  const void* bias = nullptr;
  /// In bytes: from row to row of x, and all of the other two.
  std::int64_t x_pitch = 0;
  int scale_bytes = 0;
  int bias_bytes = 0;
  RowSettings<float> settings{};
  int row_threads_log = 0;
  bool is_present = false;
  bool is_centred = false;
};

/// Where they lie, in bytes from the start of dynamic shared memory. A row ends with 16 bytes of
/// padding, and the scale and then the bias follow the last.
struct Rows {
  int count = 0;
  int k = 0;
  int pitch = 0;
  int affine_offset = 0;
};

}  // namespace gemmet::detail::cuda::kernels::prologue

#pragma once

#include <cstdint>
#include <gemmet/dtype.hpp>

#include "core/inline.hpp"

namespace gemmet::detail::cuda::kernels::experts {

/// A thread reads and writes this many neighbours of a row.
inline constexpr int quad = 4;

/// A real matrix whose dtype is a run-time parameter. An absent one is null.
struct Rows {
  void* data = nullptr;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;
  DType dtype = DType::f32;
  /// Whether each whole quad is one aligned access.
  bool has_quads = false;
};

}  // namespace gemmet::detail::cuda::kernels::experts

#pragma once

#include <cstdint>

#include "backends/cuda/common/divisor.hpp"
#include "backends/cuda/common/target.hpp"

namespace gemmet::detail::cuda::kernels {

/// Splits each f32 matrix of x into three bf16 planes that add up to it: the low, the high and the
/// middle part, in the order that the Hopper kernel loads them. A row here is along out's
/// contiguous dimension. out is dense, with its rows padded by zeros to whole vectors.
struct Bf16x3Params {
  const void* x = nullptr;
  void* out = nullptr;
  /// Of x.
  std::int64_t columns = 0;
  /// In a row of out.
  Divisor vectors;
  Divisor rows;
  std::int64_t batch = 0;
  /// These three are x's.
  std::int64_t column_stride = 0;
  std::int64_t row_stride = 0;
  std::int64_t batch_stride = 0;
};

Launcher<Bf16x3Params> bf16x3_launcher();

}  // namespace gemmet::detail::cuda::kernels

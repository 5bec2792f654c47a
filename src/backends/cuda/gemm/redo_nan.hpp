#pragma once

#include <cstdint>

#include "backends/cuda/common/divisor.hpp"
#include "backends/cuda/common/epilogue.hpp"
#include "backends/cuda/common/target.hpp"

namespace gemmet::detail::cuda::kernels {

/// The side of a block's tile of out.
inline constexpr int redo_tile = block_threads;

/// Recomputes each NaN that cuBLASLt left in a 16-bit GEMM whose epilogue adds no matrix.
struct RedoNanParams {
  /// In out's dimensions, so a has a column stride of 0, and b a row stride of 0.
  struct Strides {
    std::int64_t batch = 0;
    std::int64_t row = 0;
    std::int64_t column = 0;
  };

  const void* a = nullptr;
  const void* b = nullptr;
  Epilogue epilogue;
  Strides a_strides;
  Strides b_strides;
  Addends<Strides> addend_strides;
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  std::int64_t a_k_stride = 0;
  std::int64_t b_k_stride = 0;
  Divisor tiles_m;
  Divisor tiles_n;
  std::int64_t tiles = 0;
};

Launcher<RedoNanParams> redo_nan_launcher(DType dtype);

}  // namespace gemmet::detail::cuda::kernels

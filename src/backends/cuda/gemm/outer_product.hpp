#pragma once

#include <cstdint>

#include "backends/cuda/common/divisor.hpp"
#include "backends/cuda/common/epilogue.hpp"
#include "backends/cuda/common/target.hpp"

namespace gemmet::detail::cuda::kernels {

/// A GEMM with k = 1 and under 2^31 outputs. A row here is along out's contiguous dimension.
struct OuterProductParams {
  struct Strides {
    std::int64_t a = 0;
    std::int64_t b = 0;
    Addends<std::int64_t> addends;
  };

  const void* a = nullptr;
  const void* b = nullptr;
  bool conjugates_a = false;
  bool conjugates_b = false;
  Epilogue epilogue;
  Strides column_strides;
  Strides row_strides;
  Divisor columns;
  int rows = 0;
};

Launcher<OuterProductParams> outer_product_launcher(DType input, DType out);

}  // namespace gemmet::detail::cuda::kernels

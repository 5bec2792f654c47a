#pragma once

#include "backends/cuda/kernels/divisor.hpp"
#include "backends/cuda/kernels/formula.hpp"
#include "backends/cuda/kernels/target.hpp"

namespace gemmet::detail::cuda::kernels {

/// A product with one term in each sum, and under 2^31 outputs. out is written along its lines.
struct OuterProduct {
  Formula formula;
  Each<std::int64_t> along;
  Each<std::int64_t> across;
  Divisor length;
  int lines = 0;
};

Launcher<OuterProduct> outer_product_launcher(DType input, DType out);

}  // namespace gemmet::detail::cuda::kernels

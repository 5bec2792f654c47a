#pragma once

#include "backends/cuda/common/kernel_plan.hpp"
#include "families/matmul.hpp"

namespace gemmet::detail::cuda {

/// The Binder of a kernel whose parameters have `a`, `b` and `epilogue`.
template <class Params>
void bind_gemm(Params& params, const MatmulArguments& arguments) {
  params.a = arguments.data.a;
  params.b = arguments.data.b;
  bind(params.epilogue, arguments);
}

}  // namespace gemmet::detail::cuda

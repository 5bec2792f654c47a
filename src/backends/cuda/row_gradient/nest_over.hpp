#pragma once

#include "backends/cuda/common/kernel_plan.hpp"

namespace gemmet::detail::cuda {

/// The dimensions of `shape` that `takes(dim)`. `strides_of(dim)` gives a kernel's Offsets.
template <class StridesOf, class Takes>
auto nest_over(const Dims& shape, const StridesOf& strides_of, const Takes& takes) {
  kernels::Nest<decltype(strides_of(0))> nest;
  for (int dim = shape.size() - 1; dim >= 0; --dim) {
    if (!takes(dim)) continue;
    nest.dims[nest.rank++] = {kernels::Divisor{std::max<std::int64_t>(shape[dim], 1)},
                              strides_of(dim)};
    nest.count *= shape[dim];
  }
  return nest;
}

}  // namespace gemmet::detail::cuda

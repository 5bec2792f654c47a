#pragma once

#include <cstdint>

#include "backends/cuda/kernels/divisor.hpp"
#include "backends/cuda/kernels/formula.hpp"

namespace gemmet::detail::cuda::kernels {

using Offsets = Each<std::int64_t>;

/// Some dimensions of a problem, innermost first, that one number counts through.
struct Nest {
  struct Dim {
    Divisor size;
    Offsets strides;
  };

#ifdef __CUDACC__
  __device__ __forceinline__ Offsets offsets(std::int64_t position) const {
    Offsets sum;
#pragma unroll 1
    for (int dim = 0; dim + 1 < rank; ++dim) {
      sum = moved(sum, dims[dim].strides, dims[dim].size.take(position));
    }
    return moved(sum, dims[max(rank - 1, 0)].strides, position);
  }

  __device__ __forceinline__ static Offsets moved(const Offsets& from, const Offsets& strides,
                                                  std::int64_t steps) {
    return {from.a + (steps * strides.a),       from.b + (steps * strides.b),
            from.bias + (steps * strides.bias), from.residual + (steps * strides.residual),
            from.out + (steps * strides.out),   from.c + (steps * strides.c),
            from.d + (steps * strides.d)};
  }
#endif

  Dim dims[8];
  int rank = 0;
  std::int64_t count = 1;
};

}  // namespace gemmet::detail::cuda::kernels

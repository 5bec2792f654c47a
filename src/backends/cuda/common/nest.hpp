#pragma once

// Maps a linear index to an offset in each of a kernel's operands, as PyTorch's OffsetCalculator
// does. `Offsets` is the kernel's own struct: one std::int64_t an operand, and nothing else.

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "backends/cuda/common/divisor.hpp"

namespace gemmet::detail::cuda::kernels {

#ifdef __CUDACC__
/// from + steps * strides, member by member. By value, so that the copies stay in registers.
template <class Offsets>
__device__ __forceinline__ Offsets advanced(Offsets from, const Offsets strides,
                                            std::int64_t steps) {
  static_assert(std::has_unique_object_representations_v<Offsets> &&
                alignof(Offsets) == sizeof(std::int64_t));
  constexpr int count = sizeof(Offsets) / sizeof(std::int64_t);
  std::int64_t offset[count];
  std::int64_t stride[count];
  memcpy(offset, &from, sizeof offset);
  memcpy(stride, &strides, sizeof stride);
#pragma unroll
  for (int i = 0; i < count; ++i) offset[i] += steps * stride[i];
  memcpy(&from, offset, sizeof offset);
  return from;
}
#endif

template <class Offsets>
struct NestDim {
  Divisor size;
  Offsets strides{};
};

/// A loop nest over some of a problem's dimensions, innermost first.
template <class Offsets>
struct Nest {
#ifdef __CUDACC__
  __device__ __forceinline__ Offsets offsets(std::int64_t index) const {
    Offsets sum{};
#pragma unroll 1
    for (int dim = 0; dim + 1 < rank; ++dim) {
      sum = advanced(sum, dims[dim].strides, dims[dim].size.divmod(index));
    }
    return advanced(sum, dims[max(rank - 1, 0)].strides, index);
  }
#endif

  NestDim<Offsets> dims[8];
  int rank = 0;
  /// The product of the sizes.
  std::int64_t count = 1;
};

}  // namespace gemmet::detail::cuda::kernels

#pragma once

// Indices that a kernel reads, and how it reports one that is out of range.

#include <cstdint>

#include "core/bad_index.hpp"

namespace gemmet::detail::cuda::kernels {

/// An array of i32 or i64. An absent one is null.
struct Indices {
  const void* data = nullptr;
  /// Of its last dimension.
  std::int64_t stride = 0;
  bool is_wide = false;

#ifdef __CUDACC__
  __device__ __forceinline__ explicit operator bool() const { return data != nullptr; }
  __device__ __forceinline__ std::int64_t at_offset(std::int64_t offset) const {
    return is_wide ? static_cast<const std::int64_t*>(data)[offset]
                   : static_cast<const std::int32_t*>(data)[offset];
  }
  __device__ __forceinline__ std::int64_t operator[](std::int64_t place) const {
    return at_offset(place * stride);
  }
#endif
};

/// A word of pinned host memory, which the Context reads at each call and after each wait.
/// KernelPlan fills in a parameter of this type that is named `fault`.
struct IndexFault {
  static constexpr std::uint32_t kind_mask = 0xff;

  std::uint32_t* word = nullptr;
  /// Tells the word's present borrower from earlier ones, whose kernels may still run.
  std::uint32_t ticket = 0;

#ifdef __CUDACC__
  __device__ __forceinline__ void report(BadIndex which) const {
    *static_cast<volatile std::uint32_t*>(word) = ticket | static_cast<std::uint32_t>(which);
  }
#endif
};

}  // namespace gemmet::detail::cuda::kernels

#pragma once

#include <cstdint>

namespace gemmet::detail::cuda::kernels {

/// A positive divisor. Below 2^31 a division is a multiplication by a magic number and a shift,
/// as in CUTLASS's FastDivmod.
struct Divisor {
  Divisor() = default;
  explicit Divisor(std::int64_t by) : value(by) {
    if (by > INT32_MAX) return;
    while ((std::int64_t{1} << shift) < by) ++shift;
    const auto excess = static_cast<std::uint64_t>((std::int64_t{1} << shift) - by);
    magic = static_cast<std::uint32_t>(((excess << 32U) / static_cast<std::uint64_t>(by)) + 1);
  }

#ifdef __CUDACC__
  /// For a kernel that counts in 32 bits.
  __device__ __forceinline__ int size() const { return static_cast<int>(value); }

  /// Replaces `number`, which is not negative, by the quotient, and returns the remainder.
  __device__ __forceinline__ int divmod(int& number) const {
    const auto bits = static_cast<unsigned>(number);
    const int quotient = static_cast<int>((__umulhi(bits, magic) + bits) >> shift);
    const int remainder = number - (quotient * static_cast<int>(value));
    number = quotient;
    return remainder;
  }

  __device__ __forceinline__ std::int64_t divmod(std::int64_t& number) const {
    if (((number | value) >> 31) == 0) {
      int small = static_cast<int>(number);
      const int remainder = divmod(small);
      number = small;
      return remainder;
    }
    const std::int64_t quotient = number / value;
    const std::int64_t remainder = number - (quotient * value);
    number = quotient;
    return remainder;
  }
#endif

  std::int64_t value = 1;
  std::uint32_t magic = 1;
  std::uint32_t shift = 0;
};

}  // namespace gemmet::detail::cuda::kernels

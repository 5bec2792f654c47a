#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <type_traits>

namespace gemmet::detail::cuda::kernels {

/// The type that a load of 1, 2, 4, 8 or 16 bytes is kept in until its use. A struct of 16-bit
/// numbers is unpacked as soon as it is loaded, which stalls the thread before its next load.
template <int Bytes>
using RawBits = std::conditional_t<
    (Bytes > 4), std::conditional_t<Bytes == 16, uint4, uint2>,
    std::conditional_t<Bytes == 4, std::uint32_t,
                       std::conditional_t<Bytes == 2, std::uint16_t, std::uint8_t>>>;

}  // namespace gemmet::detail::cuda::kernels

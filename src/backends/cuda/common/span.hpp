#pragma once

#include <cstdint>

namespace gemmet::detail::cuda::kernels {

/// The address of an operand's lowest byte, and of the byte after its highest.
struct Span {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;
};

}  // namespace gemmet::detail::cuda::kernels

#pragma once

// Kernels for a few rows by a matrix. The rows are packed, and the matrix is read where it lies, in
// its own dtype, and widened in registers.

#include "backends/cpu/gemm/kernels/microkernel.hpp"

namespace gemmet::detail::cpu {

/// C = A B. Strides count bytes.
struct GemvBlock {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t k;
  /// Its rows are padded with zeros to whole cache lines, and so may C's be written.
  const std::byte* a;
  std::int64_t a_stride;
  const std::byte* b;
  /// Between columns of a K-major B, and otherwise between rows.
  std::int64_t b_stride;
  std::byte* c;
  std::int64_t c_stride;
};

struct GemvKernels {
  std::string_view name;
  /// Of A.
  KernelElement element;
  /// For a K-major B, and for an N-major one.
  void (*by_dot_products)(const GemvBlock&);
  void (*by_axpys)(const GemvBlock&);
};

/// Those that this processor has for a B of this dtype, the widest first.
std::vector<GemvKernels> gemv_kernels_for(DType dtype);

}  // namespace gemmet::detail::cpu

#pragma once

// Kernels for a few rows by a matrix. The rows are packed, and the matrix is read where it lies, in
// its own dtype, and widened in registers.

#include "backends/cpu/gemm/kernels/microkernel.hpp"

namespace gemmet::detail::cpu {

/// The order of a batch-invariant sum is that of the vector microkernels: one chain of FMAs along k
/// for each run of so many words, and the runs' sums added in turn.
inline constexpr std::int64_t ordered_run_words = 256;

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
  /// Whether a chain takes each pair along k odd element first, as vdpbf16ps does.
  bool swaps_pairs = false;
};

inline constexpr std::int64_t most_transposed_rows = 8;

struct GemvKernels {
  std::string_view name;
  /// Of A.
  KernelElement element;
  /// For a K-major B, and for an N-major one. The second sums all of k in one chain.
  void (*by_dot_products)(const GemvBlock&);
  void (*by_axpys)(const GemvBlock&);
  /// For a K-major B of floats and up to `most_transposed_rows`. It adds runs to C, in order, and
  /// needs one more cache line of zeros after each row of A.
  void (*by_transposes)(const GemvBlock&);
};

/// Those that this processor has for a B of this dtype, the widest first.
std::vector<GemvKernels> gemv_kernels_for(DType dtype);

}  // namespace gemmet::detail::cpu

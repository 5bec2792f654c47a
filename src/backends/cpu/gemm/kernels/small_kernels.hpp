#pragma once

// Kernels for a batch of small matrices, with the loop over the batch inside them. They read A and
// B where they lie, and mask the last vector of a row of B or C.

#include "backends/cpu/gemm/kernels/microkernel.hpp"

namespace gemmet::detail::cpu {

/// In bytes.
struct MatrixStrides {
  std::int64_t batch;
  std::int64_t row;
  std::int64_t column;
};

/// Memory to prefetch while a batch is multiplied: so many bytes for each matrix, of which each
/// row of C takes a share.
struct Lookahead {
  const std::byte* first = nullptr;
  std::int64_t matrix_bytes = 0;
  std::int64_t share_bytes = 0;
};

/// C = A B, in the accumulator's dtype. The rows of C are contiguous, and so are those of a real B.
struct SmallBatch {
  std::int64_t count;
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
  const std::byte* a;
  MatrixStrides a_strides;
  const std::byte* b;
  MatrixStrides b_strides;
  std::byte* c;
  MatrixStrides c_strides;
  /// Whether to prefetch as much again of A and B along k, for the next call.
  bool continues = false;
  /// Null, or one for each of the three operands.
  const Lookahead* ahead = nullptr;
};

using MultiplySmall = void (*)(const SmallBatch&);

/// For any accumulator but i32, and matrices of `n` columns. Null if this processor has none.
MultiplySmall small_kernel_for(DType accumulator, std::int64_t n);

}  // namespace gemmet::detail::cpu

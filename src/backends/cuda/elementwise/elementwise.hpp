#pragma once

#include <cstdint>

#include "backends/cuda/common/divisor.hpp"
#include "backends/cuda/common/epilogue.hpp"
#include "backends/cuda/common/span.hpp"
#include "backends/cuda/common/target.hpp"

namespace gemmet::detail::cuda::kernels {

template <class T>
struct ElementwiseOperands {
  T x{};
  T bias{};
  T residual{};
  T out{};
};

struct ElementwiseDim {
  Divisor size;
  /// x's size. Beyond it x reads as 0.
  std::int64_t x_size = 1;
  ElementwiseOperands<std::int64_t> strides;
};

/// out = epilogue(x). A null x reads as 0, or in a copy kernel as `pattern`.
struct ElementwiseParams {
  const void* x = nullptr;
  bool conjugate_x = false;
  Epilogue epilogue;
  uint4 pattern{};
  /// Whether the epilogue's result goes on to out = blend_alpha * result + blend_beta * out.
  bool blends = false;
  Factor blend_alpha;
  Factor blend_beta;
  ElementwiseOperands<Span> spans;
  /// out's last dimension: a row.
  ElementwiseDim inner;
  /// For the transposing kernel, the dimension in which x is contiguous.
  ElementwiseDim transposed;
  /// The other dimensions, innermost first.
  ElementwiseDim outer[7];
  int outer_rank = 0;
  /// Whether some row of out does not start on a 16-byte boundary.
  bool is_unaligned = false;
  /// Whether it may overlap the previous kernel.
  bool is_independent = false;
};

/// Null where there is no such kernel.
struct ElementwiseLaunchers {
  Launcher<ElementwiseParams> by_rows = nullptr;
  Launcher<ElementwiseParams> transposing = nullptr;
};

/// Kernels that copy elements of this size bit for bit. Of the epilogue they use only out.
ElementwiseLaunchers copy_launchers(int element_bytes);
ElementwiseLaunchers epilogue_launchers(DType x, DType out);

}  // namespace gemmet::detail::cuda::kernels

#pragma once

#include <cstdint>

#include "backends/cuda/kernels/divisor.hpp"
#include "backends/cuda/kernels/formula.hpp"
#include "backends/cuda/kernels/target.hpp"

namespace gemmet::detail::cuda::kernels {

struct ElementwiseDim {
  Divisor size;
  /// From here on the source, a, counts as 0.
  std::int64_t source_size = 1;
  Each<std::int64_t> strides;
};

struct Elementwise {
  Formula formula;
  /// Whether the formula's result goes on to out = blend_alpha * result + blend_beta * out.
  bool blends = false;
  Factor blend_alpha;
  Factor blend_beta;
  Each<Span> spans;
  /// The dimension along which out is written.
  ElementwiseDim inner;
  /// For the transposing kernel, the dimension in which the source is contiguous.
  ElementwiseDim across;
  /// The other dimensions, innermost first.
  ElementwiseDim outer[7];
  int outer_rank = 0;
  /// Whether some line of out starts inside a 16-byte vector.
  bool is_ragged = false;
  /// Whether it may run beside the kernel before it.
  bool is_independent = false;
};

/// Null where there is no such kernel.
struct ElementwiseLaunchers {
  Launcher<Elementwise> by_lines = nullptr;
  Launcher<Elementwise> transposing = nullptr;
};

/// Kernels that move elements of this size untouched, and ignore the formula.
ElementwiseLaunchers copy_launchers(int element_bytes);
ElementwiseLaunchers epilogue_launchers(DType source, DType out);

}  // namespace gemmet::detail::cuda::kernels

#pragma once

// Element-wise work whose operands are whole, aligned vectors, and so needs no care at any edge.

#include "backends/cuda/kernels/nest.hpp"
#include "backends/cuda/kernels/target.hpp"

namespace gemmet::detail::cuda::kernels {

/// out = activation(a), both contiguous.
struct FlatActivation {
  Formula formula;
  std::int64_t size = 0;
};
Launcher<FlatActivation> flat_activation_launcher(DType dtype);

/// out = a, or without an a, the formula's pattern.
struct FlatMove {
  Formula formula;
  std::int64_t vectors = 0;
};
Launcher<FlatMove> flat_move_launcher();

inline constexpr int square_side = 8;

/// A transposition of 16-bit elements. The sizes of the two dimensions count squares.
struct SquareTransposition {
  Formula formula;
  Nest::Dim inner;
  Nest::Dim across;
  Nest outer;
};
Launcher<SquareTransposition> square_transposition_launcher();

}  // namespace gemmet::detail::cuda::kernels

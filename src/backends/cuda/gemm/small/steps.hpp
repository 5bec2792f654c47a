#pragma once

// Cuts a product into steps, and makes the parameters of the kernels that take them.

#include <optional>
#include <string>

#include "backends/cuda/gemm/small/params.hpp"
#include "families/matmul.hpp"

namespace gemmet::detail::cuda {

/// The most columns of a small or skinny out.
inline constexpr std::int64_t max_small_side = 64;

/// A variant of either kernel.
struct SmallTiling {
  kernels::small::TileShape tile;
  /// The most shared memory that a step's own matrices should take.
  int step_kib = 0;

  std::int64_t step_bytes() const { return std::int64_t{1024} * step_kib; }
  /// Such as "4x4x32k".
  std::string name() const;
};

/// Neither has a run's pointers and scalars. They give nothing if a step does not fit a block, or
/// an operand has no layout.
std::optional<kernels::small::MatmulParams> small_matmul_params(const MatmulProblem& given,
                                                                const SmallTiling& tiling,
                                                                int multiprocessors);
std::optional<kernels::small::SplitKParams> small_split_k_params(const MatmulProblem& problem,
                                                                 const SmallTiling& tiling,
                                                                 int multiprocessors);

}  // namespace gemmet::detail::cuda

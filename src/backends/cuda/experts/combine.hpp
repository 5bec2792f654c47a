#pragma once

// Sums each token's rows, in ascending order. A warp takes 128 columns of one token, and finds its
// rows by reading all of `put`. With many rows a first kernel files each under its token instead,
// and only a token that overflows its slots reads `put`.

#include <cstdint>

#include "backends/cuda/common/divisor.hpp"
#include "backends/cuda/common/target.hpp"
#include "backends/cuda/experts/groups.hpp"
#include "backends/cuda/experts/rows.hpp"

namespace gemmet::detail::cuda::kernels::experts {

inline constexpr int slab_columns = 32 * quad;
/// One for each lane.
inline constexpr int token_slots = 32;

struct CombineParams {
  Groups groups;
  Indices put;
  IndexFault fault;
  Rows x;
  /// It has one column.
  Rows row_weights;
  Rows residual;
  Rows out;
  /// out's rows and columns.
  std::int64_t tokens = 0;
  std::int64_t n = 0;
  /// Along a row.
  Divisor slabs;
  /// Null, or each token's number of rows and then `[tokens, token_slots]` of them, in any order.
  int* table = nullptr;
};

cudaError_t launch_combine(const CombineParams& params, const Target& target, cudaStream_t stream);

}  // namespace gemmet::detail::cuda::kernels::experts

#pragma once

// The kernels of grouped_matmul's backward pass. families/grouped_backward.hpp has the meanings.

#include <gemmet/activation.hpp>

#include "backends/cuda/common/target.hpp"
#include "backends/cuda/experts/groups.hpp"
#include "backends/cuda/experts/rows.hpp"

namespace gemmet::detail::cuda::kernels::experts {

struct RowsPassParams {
  Groups groups;
  Indices take;
  Indices put;
  IndexFault fault;
  Rows row_weights, x, dout, u, z, taken, du, dz, wide_du, wide_dz, drow_weights;
  /// The rows of x and of dout.
  std::int64_t tokens = 0;
  std::int64_t out_rows = 0;
  /// The columns to copy, and to differentiate. Either may be 0.
  std::int64_t k = 0;
  std::int64_t n = 0;
  /// The leading columns that are copied as aligned vectors.
  std::int64_t k_in_vectors = 0;
  double activation_parameter = 0;
  ActivationKind activation = ActivationKind::identity;
  bool accumulate = false;
};

Launcher<RowsPassParams> rows_pass_launcher(DType dtype);

struct OuterParams {
  Groups groups;
  IndexFault fault;
  Rows a;
  Rows b;
  /// The first group's.
  Rows out;
  std::int64_t group_stride = 0;
  std::int64_t m = 0;
  std::int64_t n = 0;
  bool accumulate = false;
  /// Whether the rows of a and b are contiguous, and start on vectors.
  bool has_vectors = false;
  /// Whether every pair of out, from an even column on, is one aligned access.
  bool has_pairs = false;
};

/// For an absent a.
Launcher<OuterParams> group_sums_launcher(DType dtype);
/// For any strides: on mma.sync for f16 and bf16, and else on FMAs. The device is current.
Launcher<OuterParams> outer_launcher(DType dtype);

}  // namespace gemmet::detail::cuda::kernels::experts

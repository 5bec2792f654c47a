#pragma once

// How plans share threads among rows.

#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/norm/fused_rows.hpp"

namespace gemmet::detail::cuda {

/// How many threads it takes to keep the device busy.
inline std::int64_t busy_threads(const kernels::Target& target) {
  return std::int64_t{target.multiprocessors} * 1024;
}

inline bool has_aligned_quads(const Operand* operand) {
  if (!*operand) return true;
  for (int dim = 0; dim + 1 < operand->rank(); ++dim) {
    if (operand->strides[dim] % kernels::quad != 0) return false;
  }
  return operand->size(-1) % kernels::quad == 0 &&
         operand->alignment >= kernels::quad * bytes_of(operand->dtype);
}

template <class Offsets>
void map_threads_to_any_rows(kernels::RowParams<Offsets>& params, const kernels::Target& target) {
  using kernels::block_threads_log;
  params.is_column_major = params.rows.count > 1 && std::abs(params.rows.dims[0].strides.x) <
                                                        std::abs(params.columns.dims[0].strides.x);
  // Column-major loads coalesce with 32 rows a block, unless that leaves too few blocks.
  const int most =
      params.is_column_major
          ? clamped_log2(divide_up(busy_threads(target), params.rows.count), 3, block_threads_log)
          : block_threads_log;
  params.row_threads_log = clamped_log2(divide_up<std::int64_t>(params.columns.count, 8), 0, most);
}

}  // namespace gemmet::detail::cuda

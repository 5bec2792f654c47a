#pragma once

// What the kernels of a grouped outer product share: a group's rows, and the stores of its sums.

#include "backends/cuda/common/numbers.cuh"
#include "backends/cuda/experts/gradients/params.hpp"
#include "backends/cuda/experts/rows.cuh"

namespace gemmet::detail::cuda::kernels::experts {

/// Loaded apart from their use, so that a kernel can fetch the next group's early.
struct GroupEnds {
  __device__ __forceinline__ GroupEnds(const Groups& groups, std::int64_t group)
      : begin(group == 0 ? 0 : groups.ends[group - 1]), end(groups.ends[group]) {}

  /// Ends that are out of range are reported, and leave no rows.
  __device__ __forceinline__ std::int64_t checked_rows(const OuterParams& params) const {
    if (begin >= 0 && begin <= end && end <= params.groups.rows) return end - begin;
    params.fault.report(BadIndex::ends);
    return 0;
  }

  std::int64_t begin;
  std::int64_t end;
};

template <class Real>
__device__ __forceinline__ void store_element(const Rows& rows, std::int64_t at, Real value) {
  if constexpr (sizeof(Real) == 8) {
    static_cast<double*>(rows.data)[at] = value;
  } else {
    store_real(rows.data, at, rows.dtype, value);
  }
}

__device__ __forceinline__ std::int64_t offset_in_out(const OuterParams& params, std::int64_t group,
                                                      std::int64_t row, std::int64_t column) {
  return (group * params.group_stride) + (row * params.out.row_stride) +
         (column * params.out.column_stride);
}

/// One sum, if it lies within out. It is not inlined, as fragments have many.
template <class Real>
__device__ __noinline__ void store_sum(const OuterParams& params, std::int64_t group,
                                       std::int64_t row, std::int64_t column, Real sum) {
  if (row >= params.m || column >= params.n) return;
  const std::int64_t at = offset_in_out(params, group, row, column);
  if (params.accumulate) sum += load_element<Real>(params.out, at);
  store_element(params.out, at, sum);
}

/// A thread's part of a row of tensor-core accumulators: `sum(j, e)` belongs at `column` + 8 j + e.
/// out has pairs of the type Out. The loads of an accumulation are all issued before any store.
template <class Out, int Pairs, class Sum>
__device__ __forceinline__ void store_pairs(const OuterParams& params, std::int64_t group,
                                            std::int64_t row, std::int64_t column, const Sum& sum) {
  using Pair = Chunk<Out, 2>;
  Pair* const first = reinterpret_cast<Pair*>(static_cast<Out*>(params.out.data) +
                                              offset_in_out(params, group, row, column));
  const int left =
      row < params.m
          ? static_cast<int>(min(max(params.n - column, std::int64_t{0}), std::int64_t{8 * Pairs}))
          : 0;
  Pair old[Pairs] = {};
  if (params.accumulate) {
#pragma unroll
    for (int j = 0; j < Pairs; ++j) {
      if (8 * j < left) old[j] = first[4 * j];
    }
  }
#pragma unroll
  for (int j = 0; j < Pairs; ++j) {
    const float sums[2] = {sum(j, 0) + static_cast<float>(old[j].values[0]),
                           sum(j, 1) + static_cast<float>(old[j].values[1])};
    if (8 * j < left) first[4 * j] = narrowed<Out>(sums);
  }
}

}  // namespace gemmet::detail::cuda::kernels::experts

#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/experts/combine.hpp"
#include "backends/cuda/experts/groups.cuh"
#include "backends/cuda/experts/rows.cuh"

namespace gemmet::detail::cuda::kernels::experts {
namespace {

/// Loads that a thread has in flight.
constexpr int batch = 8;

__global__ void clear_counts(const __grid_constant__ CombineParams params) {
  pdl_wait_and_trigger();
  for (std::int64_t i = global_thread_index(); i < params.tokens; i += grid_threads()) {
    params.table[i] = 0;
  }
}

__global__ void file_rows(const __grid_constant__ CombineParams params) {
  pdl_wait_and_trigger();
  const std::int64_t rows = routed_rows(params.groups, params.fault);
  for (std::int64_t row = global_thread_index(); row < rows; row += grid_threads()) {
    const std::int64_t token = params.put[row];
    if (token >= params.tokens) params.fault.report(BadIndex::put);
    if (token < 0 || token >= params.tokens) continue;
    const int slot = atomicAdd(params.table + token, 1);
    if (slot < token_slots) {
      params.table[params.tokens + (token * token_slots) + slot] = static_cast<int>(row);
    }
  }
}

/// A warp's list of one token's rows, in ascending order: lane i holds the i-th.
struct RowList {
  std::int64_t own = 0;
  int size = 0;
};

/// False if the token has overflowed its slots.
__device__ __forceinline__ bool read_slots(const CombineParams& params, std::int64_t token,
                                           RowList& list) {
  const int lane = threadIdx.x % 32;
  const int size = params.table[token];
  if (size > token_slots) return false;
  const int row =
      lane < size ? params.table[params.tokens + (token * token_slots) + lane] : INT_MAX;
  // A selection sort, by the warp's minimum.
  int last = -1;
  for (int i = 0; i < size; ++i) {
    last = __reduce_min_sync(~0U, row > last ? row : INT_MAX);
    if (lane == i) list.own = last;
  }
  list.size = size;
  return true;
}

/// Lists the token's rows from `next` on, until the list is full. It returns where to go on.
__device__ __forceinline__ std::int64_t search(const CombineParams& params, std::int64_t token,
                                               std::int64_t next, std::int64_t rows,
                                               RowList& list) {
  const int lane = threadIdx.x % 32;
#pragma unroll 1
  for (; next < rows; next += 32 * batch) {
    std::int64_t tokens[batch];
#pragma unroll
    for (int i = 0; i < batch; ++i) tokens[i] = params.put[min(next + (32 * i) + lane, rows - 1)];
    bool is_bad = false;
#pragma unroll
    for (const std::int64_t one : tokens) is_bad |= one >= params.tokens;
    if (is_bad) params.fault.report(BadIndex::put);
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      const std::int64_t first = next + (32 * i);
      for (unsigned found = __ballot_sync(~0U, tokens[i] == token && first + lane < rows);
           found != 0; found &= found - 1) {
        const std::int64_t row = first + __ffs(static_cast<int>(found)) - 1;
        if (list.size == 32) return row;
        if (lane == list.size++) list.own = row;
      }
    }
  }
  return rows;
}

template <class Real>
__device__ __forceinline__ void add_rows(const CombineParams& params, const RowList& list,
                                         std::int64_t column, int count, Quad<Real>& sums) {
  Real own_weight = 1;
  if (params.row_weights.data != nullptr && threadIdx.x % 32 < list.size) {
    own_weight = load_element<Real>(params.row_weights, list.own * params.row_weights.row_stride);
  }
  const Real* const x = static_cast<const Real*>(params.x.data) + column;
#pragma unroll 1
  for (int first = 0; first < list.size; first += batch) {
    Quad<Real> addends[batch] = {};
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      const Real* const row = x + (__shfl_sync(~0U, list.own, first + i) * params.x.row_stride);
      if (first + i >= list.size) break;
      if (params.x.has_quads && count == quad) {
        addends[i] = *reinterpret_cast<const Quad<Real>*>(row);
      } else {
#pragma unroll
        for (int j = 0; j < quad; ++j) {
          if (j < count) addends[i].values[j] = row[j];
        }
      }
    }
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      if (first + i >= list.size) break;
      const Real weight = __shfl_sync(~0U, own_weight, first + i);
#pragma unroll
      for (int j = 0; j < quad; ++j) {
        sums.values[j] = fma(weight, addends[i].values[j], sums.values[j]);
      }
    }
  }
}

template <class Real>
__global__ void __launch_bounds__(block_threads, sizeof(Real) == 4 ? 3 : 2)
    sum_rows(const __grid_constant__ CombineParams params) {
  pdl_wait_and_trigger();
  const std::int64_t rows = routed_rows(params.groups, params.fault);
  for (std::int64_t index = global_thread_index() / 32; index < params.tokens * params.slabs.value;
       index += grid_threads() / 32) {
    std::int64_t token = index;
    const std::int64_t column =
        (params.slabs.divmod(token) * slab_columns) + (threadIdx.x % 32 * quad);
    const int count = quad_count(column, params.n);
    const bool has_residual = params.residual.data != nullptr && count > 0;
    Quad<Real> residual{};
    if (has_residual) residual = load_quad<Real>(params.residual, token, column, count);

    Quad<Real> sums{};
    RowList list;
    std::int64_t next = rows;
    if (!params.put) {
      list = {token, token < rows ? 1 : 0};
    } else if (params.table == nullptr || !read_slots(params, token, list)) {
      next = 0;
    }
    do {
      next = search(params, token, next, rows, list);
      add_rows(params, list, column, count, sums);
      list.size = 0;
    } while (next < rows);

    if (has_residual) {
#pragma unroll
      for (int j = 0; j < quad; ++j)
        sums.values[j] = rounded_sum(sums.values[j], residual.values[j]);
    }
    store_quads(params.out, token, 1, 1, column, count, sums.values);
  }
}

}  // namespace

cudaError_t launch_combine(const CombineParams& params, const Target& target, cudaStream_t stream) {
  if (params.table != nullptr) {
    cudaError_t status =
        launch(clear_counts, grid_for_threads(params.tokens), 0, target, stream, params);
    if (status != cudaSuccess) return status;
    status = launch(file_rows, grid_for_threads(params.groups.rows), 0, target, stream, params);
    if (status != cudaSuccess) return status;
  }
  return launch(params.out.dtype == DType::f64 ? sum_rows<double> : sum_rows<float>,
                grid_for_threads(32 * params.tokens * params.slabs.value), 0, target, stream,
                params);
}

}  // namespace gemmet::detail::cuda::kernels::experts

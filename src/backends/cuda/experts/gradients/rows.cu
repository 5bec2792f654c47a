// The passes round the products: a warp differentiates a row, and a block sums a group's columns.

#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/experts/gradients/outer.cuh"
#include "backends/cuda/experts/groups.cuh"
#include "core/grouped_row_math.hpp"

namespace gemmet::detail::cuda::kernels::experts {
namespace {

/// `load_quad`, as one access where it can be. An absent matrix gives zeros.
template <class Real>
__device__ __forceinline__ Quad<Real> fetch_quad(const Rows& rows, std::int64_t row,
                                                 std::int64_t column, int count) {
  if (rows.data == nullptr) return {};
  if (!rows.has_quads || count < quad) return load_quad<Real>(rows, row, column, count);
  const std::int64_t at = (row * rows.row_stride) + column;
  if constexpr (sizeof(Real) == 4) {
    if (rows.dtype != DType::f32) {
      const uint2 bits =
          *reinterpret_cast<const uint2*>(static_cast<const std::uint16_t*>(rows.data) + at);
      return {{real_of(bits.x & 0xffffU, rows.dtype), real_of(bits.x >> 16U, rows.dtype),
               real_of(bits.y & 0xffffU, rows.dtype), real_of(bits.y >> 16U, rows.dtype)}};
    }
  }
  return *reinterpret_cast<const Quad<Real>*>(static_cast<const Real*>(rows.data) + at);
}

template <class Real>
__device__ __forceinline__ void put_quad(const Rows& rows, std::int64_t row, std::int64_t column,
                                         int count, const Real (&values)[quad]) {
  if (rows.data != nullptr) store_quads(rows, row, 1, 1, column, count, values);
}

/// A negative token gives zeros.
template <class Real>
__device__ __forceinline__ void copy_row(const RowsPassParams& params, std::int64_t row,
                                         std::int64_t token) {
  constexpr int batch = 4;
  const int lane = threadIdx.x % 32;
  const int bytes = sizeof(Real) == 8 || params.x.dtype == DType::f32 ? sizeof(Real) : 2;
  const auto vector_at = [bytes](const Rows& rows, std::int64_t line, std::int64_t vector) {
    return static_cast<uint4*>(rows.data) + (line * rows.row_stride * bytes / 16) + vector;
  };
  const std::int64_t count = params.k_in_vectors * bytes / 16;
  for (std::int64_t first = lane; first < count; first += 32 * batch) {
    uint4 vectors[batch] = {};
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      if (token >= 0) vectors[i] = *vector_at(params.x, token, min(first + (32 * i), count - 1));
    }
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      if (first + (32 * i) < count) *vector_at(params.taken, row, first + (32 * i)) = vectors[i];
    }
  }
#pragma unroll 4
  for (std::int64_t column = params.k_in_vectors + lane; column < params.k; column += 32) {
    const std::int64_t from = (token * params.x.row_stride) + (column * params.x.column_stride);
    store_element(params.taken,
                  (row * params.taken.row_stride) + (column * params.taken.column_stride),
                  token < 0 ? 0 : load_element<Real>(params.x, from));
  }
}

/// Returns this lane's addends to the row weight's gradient. A negative `out_row` gives zeros.
template <class Real>
__device__ __forceinline__ Real differentiate_row(const RowsPassParams& params, std::int64_t row,
                                                  std::int64_t out_row) {
  const Rows& weights = params.row_weights;
  const Real weight =
      weights.data != nullptr ? load_element<Real>(weights, row * weights.row_stride) : 1;
  Real dweight = 0;
  for (std::int64_t column = threadIdx.x % 32 * quad; column < params.n; column += 32 * quad) {
    const int count = quad_count(column, params.n);
    GroupedRowPiece<Real, quad> piece{};
    if (out_row >= 0) {
      const Quad<Real> u = fetch_quad<Real>(params.u, row, column, count);
      const Quad<Real> z = fetch_quad<Real>(params.z, row, column, count);
      const Quad<Real> dout = fetch_quad<Real>(params.dout, out_row, column, count);
#pragma unroll
      for (int i = 0; i < quad; ++i) {
        piece.u[i] = i < count ? u.values[i] : 0;
        piece.z[i] = i < count ? z.values[i] : 0;
        piece.du[i] = i < count ? dout.values[i] : 0;
      }
      dweight +=
          piece.differentiate(params.activation, static_cast<Real>(params.activation_parameter),
                              params.z.data != nullptr, weight, quad);
    }
    put_quad(params.du, row, column, count, piece.du);
    put_quad(params.dz, row, column, count, piece.dz);
    put_quad(params.wide_du, row, column, count, piece.du);
    put_quad(params.wide_dz, row, column, count, piece.dz);
  }
  return dweight;
}

template <class Real>
__global__ void __launch_bounds__(block_threads, sizeof(Real) == 4 ? 4 : 1)
    pass_over_rows(const __grid_constant__ RowsPassParams params) {
  pdl_wait_and_trigger();
  const std::int64_t used = routed_rows(params.groups, params.fault);
  for (std::int64_t row = global_thread_index() / 32; row < params.groups.rows;
       row += grid_threads() / 32) {
    Real dweight = 0;
    if (row < used) {
      const std::int64_t token = taken_row(params.take, row, params.tokens, params.fault);
      std::int64_t out_row = params.put ? params.put[row] : row;
      if (out_row >= params.out_rows) {
        params.fault.report(BadIndex::put);
        out_row = -1;
      }
      copy_row<Real>(params, row, out_row < 0 || params.tokens == 0 ? -1 : token);
      dweight = differentiate_row<Real>(params, row, out_row);
    }
    const Rows& to = params.drow_weights;
    if (to.data == nullptr) continue;
    for (int distance = 16; distance > 0; distance /= 2) {
      dweight += __shfl_xor_sync(~0U, dweight, distance);
    }
    if (threadIdx.x % 32 != 0) continue;
    if (params.accumulate) dweight += load_element<Real>(to, row * to.row_stride);
    store_element(to, row * to.row_stride, dweight);
  }
}

/// A block takes 32 columns, and each warp every eighth row of them.
template <class Real>
__global__ void __launch_bounds__(block_threads)
    sum_groups(const __grid_constant__ OuterParams params, std::int64_t slabs) {
  constexpr int warps = block_threads / 32;
  __shared__ Real of_warps[warps][32];
  pdl_wait_and_trigger();
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  for (std::int64_t task = blockIdx.x; task < slabs * params.groups.count; task += gridDim.x) {
    const GroupEnds ends{params.groups, task / slabs};
    const std::int64_t rows = ends.checked_rows(params);
    const std::int64_t column = (task % slabs * 32) + lane;
    const std::int64_t first = min(column, params.n - 1) * params.b.column_stride;
    Real sum = 0;
#pragma unroll 8
    for (std::int64_t row = warp; row < rows; row += warps) {
      sum += load_element<Real>(params.b, first + ((ends.begin + row) * params.b.row_stride));
    }
    __syncthreads();
    of_warps[warp][lane] = sum;
    __syncthreads();
    if (warp > 0) continue;
    for (int other = 1; other < warps; ++other) sum += of_warps[other][lane];
    store_sum(params, task / slabs, 0, column, sum);
  }
}

template <class Real>
cudaError_t launch_rows(const RowsPassParams& params, const Target& target, cudaStream_t stream) {
  return launch(pass_over_rows<Real>, grid_for_threads(32 * params.groups.rows), 0, target, stream,
                params);
}

template <class Real>
cudaError_t launch_sums(const OuterParams& params, const Target& target, cudaStream_t stream) {
  const std::int64_t slabs = (params.n + 31) / 32;
  return launch(sum_groups<Real>, grid_for(slabs * params.groups.count), 0, target, stream, params,
                slabs);
}

}  // namespace

Launcher<RowsPassParams> rows_pass_launcher(DType dtype) {
  return dtype == DType::f64 ? launch_rows<double> : launch_rows<float>;
}

Launcher<OuterParams> group_sums_launcher(DType dtype) {
  return dtype == DType::f64 ? launch_sums<double> : launch_sums<float>;
}

}  // namespace gemmet::detail::cuda::kernels::experts

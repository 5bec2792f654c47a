// The gradients of the row norms with any strides, and the merge of the parameters' partial sums.

#include "backends/cuda/row_gradient/norm_backward.cuh"

namespace gemmet::detail::cuda::kernels {
namespace {

using Params = NormBackwardParams;
using Offsets = NormBackwardOffsets;

/// For a row of several dimensions, which is too rare to be worth inlining in every loop.
__device__ __noinline__ Offsets offsets_in(const Nest<Offsets>& columns, std::int64_t column) {
  return columns.offsets(column);
}

__device__ __forceinline__ Offsets column_at(const Params& params, const Offsets& start,
                                             std::int64_t column) {
  return params.columns.rank > 1 ? advanced(start, offsets_in(params.columns, column), 1)
                                 : advanced(start, params.columns.dims[0].strides, column);
}

/// One column's inputs.
template <class Real>
struct Element {
  __device__ __forceinline__ Element(const Params& params, const Offsets& at)
      : x(load_element<Real>(params.x, at.x)),
        dout(load_element<Real>(params.dout, at.dout)),
        gradient(params.scale.data != nullptr ? dout * load_element<Real>(params.scale, at.scale)
                                              : dout) {
    if (params.residual.data != nullptr) {
      x = (x / 2) + (load_element<Real>(params.residual, at.residual) / 2);
    }
  }
  Real x;
  Real dout;
  Real gradient;
};

/// The second pass reloads the row, from L1 or L2 if it fits.
template <class Real>
__global__ void __launch_bounds__(most_any_norm_threads)
    any_norm(const __grid_constant__ Params params) {
  __shared__ NormSums<Real> slots[2][most_blocks_per_row * most_any_norm_threads / 32];
  const RowGroup<true> group{params.row_threads, params.blocks_per_row};
  const int threads = group.threads * group.blocks;
  const int thread = (group.block * group.threads) + group.thread;
  const std::int64_t length = params.columns.count;
  const std::int64_t item = (std::int64_t{group.cluster} * params.rows_per_block) + group.index;
  const bool has_item = item < params.groups.count * params.parts;
  const Offsets start = params.groups.offsets(has_item ? item / params.parts : 0);
  Real* const partials = static_cast<Real*>(params.partials) + (2 * item * length);
  pdl_wait_and_trigger();
  group.wait_for_cluster();

  int parity = 0;
  for (std::int64_t first = 0; first < params.rows.count; first += params.parts) {
    const std::int64_t row = first + (item % params.parts);
    const std::int64_t end = has_item && row < params.rows.count ? length : 0;
    const Offsets own = advanced(start, params.rows.offsets(end > 0 ? row : 0), 1);
    NormGradientRow<Real> coefficients = begin_gradients<Real>(params);
    settle(coefficients, group, slots, parity, [&] {
      // In blocks, so that a long row's sums do not drift.
      NormSums<Real> sums{};
      for (std::int64_t column = thread; column < end;) {
        NormSums<Real> block{};
#pragma unroll 1
        for (int done = 0; done < 1024 && column < end; ++done, column += threads) {
          const Element<Real> element{params, column_at(params, own, column)};
          block.add(coefficients.term(element.x), element.gradient);
        }
        sums.add(block);
      }
      return sums;
    });
#pragma unroll 1
    for (std::int64_t column = thread; column < end; column += threads) {
      const Offsets at = column_at(params, own, column);
      const Element<Real> element{params, at};
      const Real normalised = coefficients.normalised(coefficients.term(element.x));
      Real dx = coefficients.dx(normalised, element.gradient);
      if (params.dsum.data != nullptr) dx += load_element<Real>(params.dsum, at.dsum);
      if (params.partials != nullptr) {
        const Real dscale = first > 0 ? partials[column] : 0;
        const Real dbias = first > 0 ? partials[length + column] : 0;
        partials[column] = dscale + (element.dout * normalised);
        partials[length + column] = dbias + element.dout;
      }
      store_element(params.dx, at.dx, dx);
      store_element(params.dresidual, at.dresidual, dx);
    }
  }
}

constexpr int merge_threads = 512;

/// A column's parts are dealt to `1 << lanes_log` threads. blockIdx.y is 1 for dbias.
template <class Real>
__global__ void __launch_bounds__(merge_threads)
    merge_parts(const __grid_constant__ Params params, const Divisor length, int lanes_log) {
  __shared__ Real sums[merge_threads];
  const bool is_bias = blockIdx.y == 1;
  const int lanes = 1 << lanes_log;
  const int columns = merge_threads >> lanes_log;
  const int lane = threadIdx.x / columns;
  std::int64_t group = (std::int64_t{blockIdx.x} * columns) + (threadIdx.x % columns);
  const std::int64_t column = length.divmod(group);
  const bool exists =
      group < params.groups.count && (is_bias ? params.dbias : params.dscale).data != nullptr;
  const Real* const first = static_cast<const Real*>(params.partials) +
                            (((2 * group * params.parts) + is_bias) * length.value) + column;
  pdl_wait_and_trigger();
  Real sum = 0;
  constexpr int batch = 10;
  for (int part = lane; exists && part < params.parts; part += batch * lanes) {
    Real values[batch];
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      const int at = part + (i * lanes);
      values[i] = at < params.parts ? first[2 * length.value * at] : 0;
    }
#pragma unroll
    for (const Real value : values) sum += value;
  }
  sums[threadIdx.x] = sum;
  __syncthreads();
  if (!exists || lane > 0) return;
  for (int other = 1; other < lanes; ++other) sum += sums[threadIdx.x + (other * columns)];
  store_parameter(params, is_bias, column_at(params, params.groups.offsets(group), column), sum);
}

template <class Real>
cudaError_t launch_any_norm(const Params& params, const Target& target, cudaStream_t stream) {
  const auto clusters =
      divide_up<std::int64_t>(params.groups.count * params.parts, params.rows_per_block);
  const cudaError_t status = launch_clusters(
      any_norm<Real>, static_cast<unsigned>(clusters * params.blocks_per_row),
      params.row_threads * params.rows_per_block, params.blocks_per_row, 0, target, stream, params);
  return status != cudaSuccess ? status : launch_norm_merge(params, target, stream);
}

}  // namespace

Launcher<Params> any_norm_launcher(const Params& params) {
  return params.x.dtype == DType::f64 ? launch_any_norm<double> : launch_any_norm<float>;
}

cudaError_t launch_norm_merge(const Params& params, const Target& target, cudaStream_t stream) {
  if (params.partials == nullptr) return cudaSuccess;
  int lanes_log = 0;
  while (lanes_log < 6 && (10 << lanes_log) < params.parts) ++lanes_log;
  const auto blocks = divide_up<std::int64_t>(params.groups.count * params.columns.count,
                                              merge_threads >> lanes_log);
  return launch_clusters(params.x.dtype == DType::f64 ? merge_parts<double> : merge_parts<float>,
                         dim3(static_cast<unsigned>(blocks), params.dbias.data != nullptr ? 2 : 1),
                         merge_threads, 1, 0, target, stream, params, Divisor{params.columns.count},
                         lanes_log);
}

}  // namespace gemmet::detail::cuda::kernels

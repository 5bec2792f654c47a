// The gradients of the row norms with any strides, and the merge of the parameters' partial sums.

#include "backends/cuda/row_gradient/norm_backward.cuh"

namespace gemmet::detail::cuda::kernels {
namespace {

using Params = NormBackwardParams;
using Offsets = NormBackwardOffsets;

/// A thread's columns that it loads together, which are `step` apart. It may have fewer.
template <class Real>
struct Batch {
  static constexpr int size = 4;
  using Values = Real[size];

  __device__ __forceinline__ Batch(const Params& params, const Offsets& first, int threads,
                                   int count)
      : at(first), step(advanced({}, params.columns.dims[0].strides, threads)), count(count) {
    Values residuals;
    load(params.x, at.x, step.x, 0, xs);
    load(params.dout, at.dout, step.dout, 0, douts);
    load(params.scale, at.scale, step.scale, 1, scales);
    if (params.residual.data == nullptr) return;
    load(params.residual, at.residual, step.residual, 0, residuals);
    for_each([&](int i) { xs[i] = (xs[i] / 2) + (residuals[i] / 2); });
  }

  template <class Use>
  __device__ __forceinline__ void for_each(const Use& use) const {
#pragma unroll
    for (int i = 0; i < size; ++i) {
      if (i < count) use(i);
    }
  }

  __device__ __forceinline__ void load(const TypedArray& array, std::int64_t first,
                                       std::int64_t stride, Real absent, Values& values) const {
    const auto as = [&](auto type) {
#pragma unroll
      for (int i = 0; i < size; ++i) {
        values[i] =
            static_cast<const decltype(type)*>(array.data)[first + (min(i, count - 1) * stride)];
      }
    };
    if (array.data == nullptr) {
      for_each([&](int i) { values[i] = absent; });
    } else if constexpr (sizeof(Real) == 8) {
      as(double{});
    } else {
      with_type(array.dtype, as);
    }
  }

  Offsets at;
  Offsets step;
  int count;
  Values xs;
  Values douts;
  Values scales;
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
  const std::int64_t width = params.columns.dims[0].size.value;
  const std::int64_t item = (std::int64_t{group.cluster} * params.rows_per_block) + group.index;
  const bool has_item = item < params.groups.count * params.parts;
  const Offsets start = params.groups.offsets(has_item ? item / params.parts : 0);
  Real* const partials = static_cast<Real*>(params.partials) + (2 * item * length);
  pdl_wait_and_trigger();
  group.wait_for_cluster();

  int parity = 0;
  for (std::int64_t first = 0; first < params.rows.count; first += params.parts) {
    const std::int64_t row = first + (item % params.parts);
    const bool exists = has_item && row < params.rows.count;
    const Offsets own = advanced(start, params.rows.offsets(exists ? row : 0), 1);
    // A row of several dimensions is in segments along the last.
    const auto for_each_batch = [&](const auto& use) {
#pragma unroll 1
      for (std::int64_t segment = 0; exists && segment < length; segment += width) {
        const Offsets base = segment > 0 ? advanced(own, params.columns.offsets(segment), 1) : own;
#pragma unroll 1
        for (std::int64_t along = thread; along < width; along += Batch<Real>::size * threads) {
          int count = 1;
#pragma unroll
          for (int i = 1; i < Batch<Real>::size; ++i) count += along + (i * threads) < width;
          use(Batch<Real>{params, advanced(base, params.columns.dims[0].strides, along), threads,
                          count},
              segment + along);
        }
      }
    };
    NormGradientRow<Real> coefficients = begin_gradients<Real>(params);
    settle(coefficients, group, slots, parity, [&] {
      // In blocks, so that a long row's sums do not drift.
      NormSums<Real> sums{};
      NormSums<Real> block{};
      int batches = 0;
      for_each_batch([&](const Batch<Real>& batch, std::int64_t /*column*/) {
        batch.for_each([&](int i) {
          block.add(coefficients.term(batch.xs[i]), batch.douts[i] * batch.scales[i]);
        });
        if (++batches % 256 != 0) return;
        sums.add(block);
        block = {};
      });
      sums.add(block);
      return sums;
    });
    for_each_batch([&](const Batch<Real>& batch, std::int64_t column) {
      typename Batch<Real>::Values dsums;
      typename Batch<Real>::Values dscales{};
      typename Batch<Real>::Values dbiases{};
      Real* const sums = partials + column;
      batch.for_each([&](int i) {
        if (params.partials == nullptr || first == 0) return;
        dscales[i] = sums[i * threads];
        dbiases[i] = sums[length + (i * threads)];
      });
      batch.load(params.dsum, batch.at.dsum, batch.step.dsum, -Real{0}, dsums);
      batch.for_each([&](int i) {
        const Real normalised = coefficients.normalised(coefficients.term(batch.xs[i]));
        const Real dx = coefficients.dx(normalised, batch.douts[i] * batch.scales[i]) + dsums[i];
        store_element(params.dx, batch.at.dx + (i * batch.step.dx), dx);
        store_element(params.dresidual, batch.at.dresidual + (i * batch.step.dresidual), dx);
        if (params.partials == nullptr) return;
        sums[i * threads] = dscales[i] + (batch.douts[i] * normalised);
        sums[length + (i * threads)] = dbiases[i] + batch.douts[i];
      });
    });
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
  const Offsets at = advanced(params.groups.offsets(group), params.columns.offsets(column), 1);
  pdl_wait_and_trigger();
  Real sum = 0;
  constexpr int batch = 10;
  for (int part = lane; exists && part < params.parts; part += batch * lanes) {
    Real values[batch];
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      const int own = part + (i * lanes);
      values[i] = own < params.parts ? first[2 * length.value * own] : 0;
    }
#pragma unroll
    for (const Real value : values) sum += value;
  }
  sums[threadIdx.x] = sum;
  __syncthreads();
  if (!exists || lane > 0) return;
#pragma unroll 8
  for (int other = 1; other < lanes; ++other) sum += sums[threadIdx.x + (other * columns)];
  store_parameter(params, is_bias, at, sum);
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

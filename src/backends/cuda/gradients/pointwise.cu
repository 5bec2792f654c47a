#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/gradients/chunks.cuh"
#include "core/derivative_math.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

using Offsets = PointwiseParams::Offsets;

/// One thread's `count` columns from `at` on.
template <class Own>
struct Columns {
  using Real = typename Own::Real;
  static constexpr int capacity = Own::capacity;
  using Values = Real[capacity];

#define GEMMET_CHUNK(name) \
  Own(params.data.name, params.dtypes.name, at.name, params.columns.strides.name, count)

  __device__ __forceinline__ Columns(const PointwiseParams& params, const Offsets& at, int count)
      : x(GEMMET_CHUNK(x)),
        y(GEMMET_CHUNK(y)),
        dout(GEMMET_CHUNK(dout)),
        dx(GEMMET_CHUNK(dx)),
        second(GEMMET_CHUNK(second)) {}

#undef GEMMET_CHUNK

  /// `values` become dout * derivative, and with `wants_dy` the second output is written.
  __device__ __forceinline__ void differentiate(const PointwiseParams& params, bool wants_dy,
                                                Values& values) {
    x.load();
    y.load();
    dout.load();
    if (params.derivative == Derivative::one) return dout.get(values);
    Values of_x;
    Values of_y;
    Values spare;
    x.get(of_x, static_cast<Real>(params.number));
    y.get(of_y, static_cast<Real>(params.number));
    dout.get(values);
    detail::differentiate<Own::is_rough>(params.derivative, params.activation,
                                         static_cast<Real>(params.parameter), wants_dy, of_x, of_y,
                                         capacity, values, spare);
    if (wants_dy) second.store(of_x);
  }

  __device__ __forceinline__ void finish(const PointwiseParams& params, Values& values) {
    const Real alpha = value_of<Real>(params.alpha);
#pragma unroll
    for (Real& value : values) value *= alpha;
    if (params.accumulate) {
      Values before;
      dx.load();
      dx.get(before);
#pragma unroll
      for (int i = 0; i < capacity; ++i) values[i] += before[i];
    }
    dx.store(values);
  }

  Own x;
  Own y;
  Own dout;
  Own dx;
  Own second;
};

template <int Capacity>
__device__ __forceinline__ int columns_from(const PointwiseParams& params, std::int64_t first) {
  return static_cast<int>(min(params.columns.size.value - first, std::int64_t{Capacity}));
}

template <class Own>
__global__ void __launch_bounds__(block_threads, Own::is_rough ? 5 : 4)
    elementwise_gradient(const __grid_constant__ PointwiseParams params) {
  using Real = typename Own::Real;
  constexpr int capacity = Own::capacity;
  std::int64_t row = global_thread_index();
  const std::int64_t first = params.row_parts.divmod(row) * capacity;
  pdl_wait_and_trigger();
  if (row >= params.rows.count) return;
  Columns<Own> own{params, advanced(params.rows.offsets(row), params.columns.strides, first),
                   columns_from<capacity>(params, first)};
  Real values[capacity];
  own.differentiate(params, params.data.second != nullptr, values);
  own.finish(params, values);
}

/// The loop of a layer's pass, which stores an activation's gradient and sums it for the bias. With
/// nothing else to decide, it has the registers to load its next vectors before it computes.
template <class T>
__device__ __forceinline__ void sum_layer_terms(const PointwiseParams& params, const Offsets& first,
                                                std::int64_t left, int teams,
                                                float (&sums)[per_vector<T>]) {
  if (left <= 0) return;
  const Offsets& strides = params.summed.dims[0].strides;
  const T* x = static_cast<const T*>(params.data.x) + first.x;
  const T* dout = static_cast<const T*>(params.data.dout) + first.dout;
  VectorChunk<T> terms{params.data.second, {}, first.second, 1, per_vector<T>};
  const auto parameter = static_cast<float>(params.parameter);
  const auto number = static_cast<float>(params.number);
  const auto load = [](const T* from) { return *reinterpret_cast<const uint4*>(from); };
  uint4 next[2] = {load(x), load(dout)};
#pragma unroll 1
  for (; left > 0; left -= teams) {
    float inputs[per_vector<T>];
    float values[per_vector<T>];
#pragma unroll
    for (int i = 0; i < per_vector<T>; ++i) {
      inputs[i] = static_cast<float>(as_chunk<T>(next[0]).values[i]);
      values[i] = static_cast<float>(as_chunk<T>(next[1]).values[i]) * number;
    }
    if (left > teams) {
      next[0] = load(x += strides.x * teams);
      next[1] = load(dout += strides.dout * teams);
    }
    activation_gradients<true>(params.activation, parameter, inputs, per_vector<T>, values);
    terms.store(values);
    terms.get(values);
    terms.advance(strides.second * teams);
#pragma unroll
    for (int i = 0; i < per_vector<T>; ++i) sums[i] += values[i];
  }
}

/// The loop of a bias with no activation, which has the registers for a batch of loads.
template <class T>
__device__ __forceinline__ void sum_plain_terms(const PointwiseParams& params, const Offsets& first,
                                                std::int64_t left, int teams,
                                                float (&sums)[per_vector<T>]) {
  constexpr int batch = 8;
  const std::int64_t step = params.summed.dims[0].strides.dout * teams;
  const T* dout = static_cast<const T*>(params.data.dout) + first.dout;
#pragma unroll 1
  for (; left > 0; left -= batch * teams) {
    uint4 vectors[batch] = {};
#pragma unroll
    for (int i = 0; i < batch; ++i, dout += step) {
      if (i * teams < left) vectors[i] = __ldca(reinterpret_cast<const uint4*>(dout));
    }
#pragma unroll
    for (const uint4& vector : vectors) {
#pragma unroll
      for (int i = 0; i < per_vector<T>; ++i) {
        sums[i] += static_cast<float>(as_chunk<T>(vector).values[i]);
      }
    }
  }
}

enum class Terms { any, layer, plain };

/// A block's lanes take neighbouring chunks, and its other threads share out their addends. Those
/// meet in a tree, so the order is fixed.
template <class Own, Terms Kind>
__global__ void __launch_bounds__(block_threads, summing_blocks_per_sm(Own::is_rough))
    summed_gradient(const __grid_constant__ PointwiseParams params) {
  using Real = typename Own::Real;
  constexpr int capacity = Own::capacity;
  __shared__ Real partials[capacity][block_threads];
  const int lanes = 1 << params.lane_bits;
  const int teams = block_threads >> params.lane_bits;
  const int team = threadIdx.x >> params.lane_bits;
  std::int64_t row = blockIdx.x;
  const std::int64_t first =
      ((params.row_parts.divmod(row) << params.lane_bits) + (threadIdx.x & (lanes - 1))) * capacity;
  const std::int64_t split = params.splits.divmod(row);
  const int count = columns_from<capacity>(params, first);
  Offsets origin = advanced(params.rows.offsets(row), params.columns.strides, first);
  origin.dx += split * params.split_stride;
  const std::int64_t begin = split * params.split_length;
  const std::int64_t end = count > 0 ? min(begin + params.split_length, params.summed.count) : 0;
  pdl_wait_and_trigger();

  Real sums[capacity] = {};
  const auto add = [&](Columns<Own>& own) {
    Real values[capacity];
    own.differentiate(params, false, values);
    if (params.data.second != nullptr) {
      own.second.store(values);
      own.second.get(values);
    }
#pragma unroll
    for (int i = 0; i < capacity; ++i) sums[i] += values[i];
  };
  if constexpr (Kind == Terms::plain) {
    sum_plain_terms<typename Own::Element>(
        params, advanced(origin, params.summed.dims[0].strides, begin + team), end - begin - team,
        teams, sums);
  } else if constexpr (Kind == Terms::layer) {
    sum_layer_terms<typename Own::Element>(
        params, advanced(origin, params.summed.dims[0].strides, begin + team), end - begin - team,
        teams, sums);
  } else if constexpr (Own::is_rough) {
    // Finding each chunk's offsets anew would take more instructions than its arithmetic.
    const Offsets& strides = params.summed.dims[0].strides;
    Columns<Own> own{params, advanced(origin, strides, begin + team), count};
#pragma unroll 1
    for (std::int64_t left = end - begin - team; left > 0; left -= teams) {
      add(own);
      own.x.advance(strides.x * teams);
      own.y.advance(strides.y * teams);
      own.dout.advance(strides.dout * teams);
      own.second.advance(strides.second * teams);
    }
  } else {
#pragma unroll 1
    for (std::int64_t at = begin + team; at < end; at += teams) {
      Columns<Own> own{params, advanced(origin, params.summed.offsets(at), 1), count};
      add(own);
    }
  }

  for (int half = block_threads / 2; half >= lanes; half /= 2) {
    if (threadIdx.x >= half && threadIdx.x < 2 * half) {
#pragma unroll
      for (int i = 0; i < capacity; ++i) partials[i][threadIdx.x] = sums[i];
    }
    __syncthreads();
    if (threadIdx.x < half) {
#pragma unroll
      for (int i = 0; i < capacity; ++i) sums[i] += partials[i][threadIdx.x + half];
    }
  }
  if (team != 0 || count <= 0) return;
#pragma unroll
  for (int i = 1; i < capacity; ++i) sums[0] += params.sums_columns ? sums[i] : 0;
  Columns<AnyChunk<Real>>{params, origin, params.sums_columns ? 1 : count}.finish(params, sums);
}

template <class Own>
cudaError_t launch_elementwise(const PointwiseParams& params, const Target& target,
                               cudaStream_t stream) {
  return launch(elementwise_gradient<Own>,
                grid_for_threads(params.rows.count * params.row_parts.value), 0, target, stream,
                params);
}

template <class Own>
cudaError_t launch_summed(const PointwiseParams& params, const Target& target,
                          cudaStream_t stream) {
  auto kernel = summed_gradient<Own, Terms::any>;
  if constexpr (Own::is_rough) {
    const auto& data = params.data;
    const Offsets& strides = params.columns.strides;
    if (params.derivative == Derivative::activation && data.x != nullptr && data.y == nullptr &&
        data.second != nullptr && strides.x == 1 && strides.dout == 1) {
      kernel = summed_gradient<Own, Terms::layer>;
    } else if (params.derivative == Derivative::one && data.second == nullptr &&
               strides.dout == 1) {
      kernel = summed_gradient<Own, Terms::plain>;
    }
  }
  return launch(kernel, grid_for(params.rows.count * params.splits.value * params.row_parts.value),
                0, target, stream, params);
}

template <class Own>
Launcher<PointwiseParams> launcher_of(bool sums) {
  return sums ? launch_summed<Own> : launch_elementwise<Own>;
}

}  // namespace

Launcher<PointwiseParams> pointwise_launcher(DType dtype, bool sums, bool has_whole_vectors) {
  if (dtype == DType::f64) return launcher_of<AnyChunk<double>>(sums);
  if (!has_whole_vectors) return launcher_of<AnyChunk<float>>(sums);
  return dtype == DType::f16 ? launcher_of<VectorChunk<__half>>(sums)
                             : launcher_of<VectorChunk<__nv_bfloat16>>(sums);
}

}  // namespace gemmet::detail::cuda::kernels

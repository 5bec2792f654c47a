#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/common/numbers.cuh"
#include "backends/cuda/norm/batch_norm.hpp"
#include "core/integers.hpp"
#include "core/row_math.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

constexpr int loads_in_flight = 4;

/// An element of T or of its accumulator, as it was loaded: converting it would wait for the load.
template <class T>
struct Pending {
  __device__ __forceinline__ void load(const void* data, std::int64_t at, bool is_wide) {
    if (sizeof(T) > 2 || is_wide) {
      bits = static_cast<const Accumulator<T>*>(data)[at];
    } else {
      bits = __uint_as_float(static_cast<const std::uint16_t*>(data)[at]);
    }
  }
  __device__ __forceinline__ Accumulator<T> get([[maybe_unused]] bool is_wide) const {
    if constexpr (sizeof(T) == 2) {
      if (!is_wide) return static_cast<float>(as_chunk<T>(bits).values[0]);
    }
    return bits;
  }

  Accumulator<T> bits;
};

template <class T>
struct Statistics {
  __device__ __forceinline__ void load(const BatchNormParams& params, const BatchNormOffsets& at) {
    variance.load(params.variance, at.variance, params.variance_is_wide);
    mean.load(params.mean, at.mean, params.mean_is_wide);
    if (params.scale != nullptr) scale.load(params.scale, at.scale, params.scale_is_wide);
    if (params.bias != nullptr) bias.load(params.bias, at.bias, params.bias_is_wide);
  }

  Pending<T> variance;
  Pending<T> mean;
  Pending<T> scale;
  Pending<T> bias;
};

/// One channel's coefficients: out = (x * prescale - mean) * factor + bias. ChannelScaling has the
/// prescale.
template <class T>
struct Channel {
  using Real = Accumulator<T>;

  __device__ __forceinline__ static Channel of(const BatchNormParams& params,
                                               const Statistics<T>& given) {
    const Real variance = given.variance.get(params.variance_is_wide);
    const Real mean = given.mean.get(params.mean_is_wide);
    const Real scale = params.scale != nullptr ? given.scale.get(params.scale_is_wide) : Real{1};
    const Real inverse = rsqrt(variance + static_cast<Real>(params.epsilon));
    const auto [prescale, factor] =
        ChannelScaling<Real>::of(mean, scale, [inverse](Real value) { return value * inverse; });
    return {prescale, mean * prescale, factor,
            params.bias != nullptr ? given.bias.get(params.bias_is_wide) : Real{0}};
  }

  Real prescale;
  Real mean;
  Real factor;
  Real bias;
};

/// The coefficients of `Count` elements of `inner`, from `element` on, whose offsets are `start`.
/// `inner` is then [channels], or [channels, pixels], where a vector may straddle channels.
template <class T, int Count>
__device__ __forceinline__ void load_channels(const BatchNormParams& params, std::int64_t element,
                                              BatchNormOffsets start,
                                              Channel<T> (&channels)[Count]) {
  Statistics<T> statistics[Count];
  statistics[0].load(params, start);
  // Bit i says that element i starts a channel.
  unsigned starts = 0;
  if constexpr (Count > 1) {
    const Divisor& pixels = params.inner.dims[0].size;
    const int length = params.inner.rank == 2 ? min(pixels.value, std::int64_t{Count}) : 1;
    const std::int64_t left = params.inner.rank == 2 ? pixels.value - pixels.divmod(element) : 1;
    if (int next = min(left, std::int64_t{Count}); next < Count) {
#pragma unroll
      for (int i = 1; i < Count; ++i) {
        if (i != next) continue;
        next += length;
        starts |= 1U << i;
        start = advanced(start, params.inner.dims[params.inner.rank - 1].strides, 1);
        statistics[i].load(params, start);
      }
    }
  }
  channels[0] = Channel<T>::of(params, statistics[0]);
#pragma unroll
  for (int i = 1; i < Count; ++i) {
    channels[i] = channels[i - 1];
    if ((starts >> i & 1) != 0) channels[i] = Channel<T>::of(params, statistics[i]);
  }
}

/// `lanes` threads share the batch for each chunk of `inner`, so neighbouring threads stay
/// contiguous however short `inner` is.
template <class T, int Count>
__global__ void __launch_bounds__(block_threads, Count > 4 ? 2 : 3)
    batch_norm(const __grid_constant__ BatchNormParams params, const Divisor chunks,
               const std::int64_t lanes) {
  using Values = Chunk<T, Count>;
  using Bits = std::conditional_t<Count == 1, T, uint4>;
  const BatchNormOffsets& strides = params.batch.strides;
  pdl_wait_and_trigger();
  for (std::int64_t thread = global_thread_index(); thread < chunks.value * lanes;
       thread += grid_threads()) {
    std::int64_t lane = thread;
    const std::int64_t element = chunks.divmod(lane) * Count;
    const BatchNormOffsets start = params.inner.offsets(element);
    const T* x = static_cast<const T*>(params.x) + start.x + (lane * strides.x);
    T* out = static_cast<T*>(params.out) + start.out + (lane * strides.out);
    std::int64_t left = params.batch.size.value - lane;

    Bits loaded[loads_in_flight];
    const auto load_next = [&] {
#pragma unroll
      for (int load = 0; load < loads_in_flight; ++load, x += lanes * strides.x) {
        if (load * lanes < left) loaded[load] = *reinterpret_cast<const Bits*>(x);
      }
    };
    load_next();
    Channel<T> channels[Count];
    load_channels(params, element, start, channels);
    for (; left > 0; load_next()) {
#pragma unroll
      for (int load = 0; load < loads_in_flight; ++load) {
        if (left <= 0) break;
        Values values = as_chunk<T>(loaded[load]);
#pragma unroll
        for (int i = 0; i < Count; ++i) {
          const Accumulator<T> deviation =
              (static_cast<Accumulator<T>>(values.values[i]) * channels[i].prescale) -
              channels[i].mean;
          values.values[i] = static_cast<T>(fma(deviation, channels[i].factor, channels[i].bias));
        }
        *reinterpret_cast<Values*>(out) = values;
        out += lanes * strides.out;
        left -= lanes;
      }
    }
  }
}

template <class T, int Count>
cudaError_t launch_batch_norm(const BatchNormParams& params, const Target& target,
                              cudaStream_t stream) {
  const Divisor chunks{params.inner.count / Count};
  const std::int64_t batch = params.batch.size.value;
  // More of the batch a thread amortises the coefficients, while enough threads remain: a block an
  // SM for the loads in flight, and several waves for more.
  const std::int64_t waves = chunks.value * batch / (target.multiprocessors * block_threads);
  const std::int64_t per_thread = std::clamp<std::int64_t>(waves, 1, loads_in_flight) *
                                  std::clamp<std::int64_t>(waves / (8 * loads_in_flight), 1, 4);
  const std::int64_t lanes = divide_up(batch, per_thread);
  return launch(batch_norm<T, Count>, grid_for_threads(chunks.value * lanes), 0, target, stream,
                params, chunks, lanes);
}

}  // namespace

Launcher<BatchNormParams> batch_norm_launcher(DType dtype, bool is_vectorised) {
  return with_real_type(dtype, [&](auto element) -> Launcher<BatchNormParams> {
    using T = decltype(element);
    return is_vectorised ? launch_batch_norm<T, per_vector<T>> : launch_batch_norm<T, 1>;
  });
}

}  // namespace gemmet::detail::cuda::kernels

#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/common/numbers.cuh"
#include "backends/cuda/norm/batch_norm.hpp"
#include "core/integers.hpp"
#include "core/row_math.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

constexpr int loads_in_flight = 4;

/// One channel's coefficients: out = (x * prescale - mean) * factor + bias. The prescale is 1, or
/// 1/2 where the subtraction could overflow.
template <class T>
struct Channel {
  using Real = Accumulator<T>;

  __device__ __forceinline__ static Channel load(const BatchNormParams& params,
                                                 const BatchNormOffsets& at) {
    const Real variance = load_real<T>(params.variance, at.variance, params.variance_is_wide);
    const Real mean = load_real<T>(params.mean, at.mean, params.mean_is_wide);
    const Real prescale = unit_for_mean(mean);
    const Real scale = params.scale != nullptr
                           ? load_real<T>(params.scale, at.scale, params.scale_is_wide)
                           : Real{1};
    return {
        prescale, mean * prescale,
        scale * rsqrt(variance + static_cast<Real>(params.epsilon)) * (prescale < 1 ? 2 : 1),
        params.bias != nullptr ? load_real<T>(params.bias, at.bias, params.bias_is_wide) : Real{0}};
  }

  Real prescale;
  Real mean;
  Real factor;
  Real bias;
};

template <class T, int Count>
__global__ void __launch_bounds__(block_threads)
    batch_norm(const __grid_constant__ BatchNormParams params, const Divisor chunks,
               const int batch_per_thread, const std::int64_t threads) {
  using Values = Chunk<T, Count>;
  pdl_wait_and_trigger();
  for (std::int64_t thread = global_thread_index(); thread < threads; thread += grid_threads()) {
    std::int64_t position = thread;
    const std::int64_t element = chunks.divmod(position) * Count;
    const std::int64_t first = position * batch_per_thread;
    const int count =
        static_cast<int>(min(std::int64_t{batch_per_thread}, params.batch.size.value - first));
    const BatchNormOffsets start = params.inner.offsets(element);
    const BatchNormOffsets& step = params.batch.strides;
    const T* const x = static_cast<const T*>(params.x) + start.x + (first * step.x);
    T* const out = static_cast<T*>(params.out) + start.out + (first * step.out);

    Channel<T> channels[Count];
    channels[0] = Channel<T>::load(params, start);
    if constexpr (Count > 1) {
      // `inner` is [channels], or [channels, pixels], where a vector may straddle channels.
      const Divisor& pixels = params.inner.dims[0].size;
      std::int64_t outer = element;
      std::int64_t pixel = pixels.divmod(outer);
      const bool is_one_channel = params.inner.rank == 2 && pixel + Count <= pixels.value;
      BatchNormOffsets offsets = start;
#pragma unroll
      for (int i = 1; i < Count; ++i) {
        channels[i] = channels[i - 1];
        if (is_one_channel || (params.inner.rank == 2 && ++pixel < pixels.value)) continue;
        pixel = 0;
        offsets = advanced(offsets, params.inner.dims[params.inner.rank - 1].strides, 1);
        channels[i] = Channel<T>::load(params, offsets);
      }
    }
    for (int done = 0; done < count; done += loads_in_flight) {
      Values loaded[loads_in_flight];
#pragma unroll
      for (int load = 0; load < loads_in_flight; ++load) {
        loaded[load] = *reinterpret_cast<const Values*>(x + (min(done + load, count - 1) * step.x));
      }
#pragma unroll
      for (int load = 0; load < loads_in_flight; ++load) {
        Values result;
#pragma unroll
        for (int i = 0; i < Count; ++i) {
          const Accumulator<T> deviation =
              (static_cast<Accumulator<T>>(loaded[load].values[i]) * channels[i].prescale) -
              channels[i].mean;
          result.values[i] = static_cast<T>((deviation * channels[i].factor) + channels[i].bias);
        }
        if (done + load < count) {
          *reinterpret_cast<Values*>(out + ((done + load) * step.out)) = result;
        }
      }
    }
  }
}

template <class T, int Count>
cudaError_t launch_batch_norm(const BatchNormParams& params, const Target& target,
                              cudaStream_t stream) {
  const Divisor chunks{params.inner.count / Count};
  const std::int64_t batch = params.batch.size.value;
  // More of the batch a thread amortises the coefficients, while enough threads remain.
  const std::int64_t wanted = std::int64_t{target.multiprocessors} * 16 * block_threads;
  const int batch_per_thread =
      loads_in_flight * static_cast<int>(std::clamp<std::int64_t>(
                            chunks.value * batch / (loads_in_flight * wanted), 1, 4));
  const std::int64_t threads = chunks.value * divide_up<std::int64_t>(batch, batch_per_thread);
  return launch(batch_norm<T, Count>, grid_for_threads(threads), 0, target, stream, params, chunks,
                batch_per_thread, threads);
}

}  // namespace

Launcher<BatchNormParams> batch_norm_launcher(DType dtype, bool is_vectorised) {
  return with_real_type(dtype, [&](auto element) -> Launcher<BatchNormParams> {
    using T = decltype(element);
    return is_vectorised ? launch_batch_norm<T, per_vector<T>> : launch_batch_norm<T, 1>;
  });
}

}  // namespace gemmet::detail::cuda::kernels

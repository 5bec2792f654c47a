#include "backends/cuda/kernels/batch_norm.hpp"
#include "backends/cuda/kernels/chunks.cuh"
#include "backends/cuda/kernels/launch.cuh"
#include "backends/cuda/kernels/numbers.cuh"
#include "core/integers.hpp"
#include "core/row_math.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

constexpr int depth = 4;

template <class T>
struct Channel {
  using Real = Wide<T>;

  __device__ __forceinline__ static Channel at(const BatchNorm& work, const Offsets& offsets) {
    const Each<void*>& data = work.formula.data;
    const Each<bool>& is_wide = work.is_wide;
    const Real variance = load_real<T>(data.d, offsets.d, is_wide.d);
    const Real mean = load_real<T>(data.c, offsets.c, is_wide.c);
    const Real unit = unit_for_mean(mean);
    return {unit, mean * unit,
            (data.b != nullptr ? load_real<T>(data.b, offsets.b, is_wide.b) : Real{1}) *
                rsqrt(variance + static_cast<Real>(work.formula.epsilon)) * (unit < 1 ? 2 : 1),
            data.bias != nullptr ? load_real<T>(data.bias, offsets.bias, is_wide.bias) : Real{0}};
  }

  Real unit;
  Real mean;
  Real factor;
  Real bias;
};

template <class T, int Count>
__global__ void __launch_bounds__(block_threads)
    normalise(const __grid_constant__ BatchNorm work, const Divisor chunks, const int run,
              const std::int64_t threads) {
  using Values = Chunk<T, Count>;
  wait_for_earlier_kernels();
  for (std::int64_t thread = first_of_grid(); thread < threads; thread += grid_threads()) {
    std::int64_t position = thread;
    const std::int64_t element = chunks.take(position) * Count;
    const std::int64_t first = position * run;
    const int count = static_cast<int>(min(std::int64_t{run}, work.repeats.size.value - first));
    const Offsets start = work.plane.offsets(element);
    const Offsets& step = work.repeats.strides;
    const T* const x = static_cast<const T*>(work.formula.data.a) + start.a + (first * step.a);
    T* const out = static_cast<T*>(work.formula.data.out) + start.out + (first * step.out);

    Channel<T> channels[Count];
    channels[0] = Channel<T>::at(work, start);
    if constexpr (Count > 1) {
      // The plane is the channels, or the channels and then what lies inside each.
      const Nest::Dim& inner = work.plane.dims[0];
      std::int64_t outer = element;
      std::int64_t along = inner.size.take(outer);
      const bool is_uniform = work.plane.rank == 2 && along + Count <= inner.size.value;
      Offsets offsets = start;
#pragma unroll
      for (int i = 1; i < Count; ++i) {
        channels[i] = channels[i - 1];
        if (is_uniform || (work.plane.rank == 2 && ++along < inner.size.value)) continue;
        along = 0;
        offsets = Nest::moved(offsets, work.plane.dims[work.plane.rank - 1].strides, 1);
        channels[i] = Channel<T>::at(work, offsets);
      }
    }
    for (int done = 0; done < count; done += depth) {
      Values loaded[depth];
#pragma unroll
      for (int turn = 0; turn < depth; ++turn) {
        loaded[turn] = *reinterpret_cast<const Values*>(x + (min(done + turn, count - 1) * step.a));
      }
#pragma unroll
      for (int turn = 0; turn < depth; ++turn) {
        Values result;
#pragma unroll
        for (int i = 0; i < Count; ++i) {
          const Wide<T> deviation =
              (static_cast<Wide<T>>(loaded[turn].values[i]) * channels[i].unit) - channels[i].mean;
          result.values[i] = static_cast<T>((deviation * channels[i].factor) + channels[i].bias);
        }
        if (done + turn < count)
          *reinterpret_cast<Values*>(out + ((done + turn) * step.out)) = result;
      }
    }
  }
}

template <class T, int Count>
cudaError_t launch_normalise(const BatchNorm& work, const Target& target, cudaStream_t stream) {
  const Divisor chunks{work.plane.count / Count};
  const std::int64_t repeats = work.repeats.size.value;
  // Long runs repay the channels' arithmetic, as long as they leave threads enough.
  const std::int64_t wanted = std::int64_t{target.multiprocessors} * 16 * block_threads;
  const int run = depth * static_cast<int>(std::clamp<std::int64_t>(
                              chunks.value * repeats / (depth * wanted), 1, 4));
  const std::int64_t threads = chunks.value * divide_up<std::int64_t>(repeats, run);
  return launch(normalise<T, Count>, grid_for_threads(threads), 0, target, stream, work, chunks,
                run, threads);
}

}  // namespace

Launcher<BatchNorm> batch_norm_launcher(DType dtype, bool by_vectors) {
  return with_real_type(dtype, [&](auto element) -> Launcher<BatchNorm> {
    using T = decltype(element);
    return by_vectors ? launch_normalise<T, per_vector<T>> : launch_normalise<T, 1>;
  });
}

}  // namespace gemmet::detail::cuda::kernels

// Pooling with a sliding window.

#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/common/shared_memory.cuh"
#include "backends/cuda/pool/pooling.hpp"
#include "backends/cuda/pool/reducer.cuh"
#include "backends/cuda/pool/taps.cuh"
#include "core/integers.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

__host__ __device__ std::int64_t output_count(const PoolParams& params) {
  return params.images * params.channels.value * params.axes[0].outputs.value *
         params.axes[1].outputs.value * params.axes[2].outputs.value;
}

template <class T, bool IsMax>
__global__ void __launch_bounds__(block_threads)
    any_windows(const __grid_constant__ PoolParams params) {
  using Real = PoolAccumulator<T>;
  using Index = std::int64_t;
  const auto& [slices, rows, columns] = params.axes;
  pdl_wait_and_trigger();
  for (Index output = global_thread_index(); output < output_count(params);
       output += grid_threads()) {
    Index position = output;
    Index channel = params.is_channels_last ? params.channels.divmod(position) : 0;
    Index index[3];
#pragma unroll
    for (int axis = 2; axis >= 0; --axis) index[axis] = params.axes[axis].outputs.divmod(position);
    if (!params.is_channels_last) channel = params.channels.divmod(position);
    PoolOffsets at = advanced(advanced(PoolOffsets{}, params.image_strides, position),
                              params.channel_strides, channel);
    const T* const image = static_cast<const T*>(params.x) + at.x;
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) at = advanced(at, params.axes[axis].strides, index[axis]);
    const PoolTaps<Index> taps[]{{slices, index[0], params.counts_padding},
                                 {rows, index[1], params.counts_padding},
                                 {columns, index[2], params.counts_padding}};

    Real maximum = 0;
    CompensatedSum<Real> sum;
    Index argmax = -1;
    Index best_tap = 0;
    for (Index tap_d = 0, d = taps[0].first; tap_d < taps[0].count;
         ++tap_d, d += slices.dilation.value) {
      for (Index tap_h = 0, h = taps[1].first; tap_h < taps[1].count;
           ++tap_h, h += rows.dilation.value) {
        const T* const row = image + (d * slices.strides.x) + (h * rows.strides.x);
        const Index row_start = ((d * rows.size) + h) * columns.size;
        const Index row_tap =
            ((((taps[0].skipped + tap_d) * rows.taps) + taps[1].skipped + tap_h) * columns.taps) +
            taps[2].skipped;
#pragma unroll 2
        for (Index tap_w = 0, w = taps[2].first; tap_w < taps[2].count;
             ++tap_w, w += columns.dilation.value) {
          const auto value = static_cast<Real>(row[w * columns.strides.x]);
          if (!IsMax) sum.add(value);
          if (IsMax && (argmax < 0 || (maximum == maximum && !(value <= maximum)))) {
            maximum = value;
            argmax = row_start + w;
            best_tap = row_tap + tap_w;
          }
        }
      }
    }
    auto result = static_cast<T>(IsMax ? maximum : sum.value() / divisor_of<Real>(taps));
    if (may_have_overflowed<T, IsMax>(result)) {
      result = rescaled_mean<T, Index>(
          image + (taps[0].first * slices.strides.x) + (taps[1].first * rows.strides.x) +
              (taps[2].first * columns.strides.x),
          {taps[0].count, slices.strides.x}, {taps[1].count, rows.strides.x},
          {taps[2].count, columns.strides.x}, divisor_of<Real>(taps));
    }
    static_cast<T*>(params.out)[at.out] = result;
    if (IsMax && params.taps != nullptr) params.taps[at.taps] = static_cast<std::uint8_t>(best_tap);
    if (!IsMax || params.indices == nullptr) continue;
    if (params.indices_are_i64) {
      static_cast<std::int64_t*>(params.indices)[at.indices] = argmax;
    } else {
      static_cast<std::int32_t*>(params.indices)[at.indices] = static_cast<std::int32_t>(argmax);
    }
  }
}

/// Channels-last: a thread takes one `Bits` of channels, with up to 3 x 3 loads in flight.
template <class T, class Bits, bool IsMax, bool IsCompensated>
__global__ void __launch_bounds__(block_threads)
    pool_channels(const __grid_constant__ PoolParams params) {
  constexpr int count = sizeof(Bits) / sizeof(T);
  constexpr int side = 3;
  using Values = Chunk<T, count>;
  std::int64_t position = global_thread_index();
  if (position >= output_count(params)) return;
  const int channel = static_cast<int>(params.channels.divmod(position)) * count;
  int index[3];
#pragma unroll
  for (int axis = 2; axis >= 0; --axis) {
    index[axis] = static_cast<int>(params.axes[axis].outputs.divmod(position));
  }
  const PoolTaps<int> taps[]{{params.axes[0], index[0], params.counts_padding},
                             {params.axes[1], index[1], params.counts_padding},
                             {params.axes[2], index[2], params.counts_padding}};
  int steps[3];
  int from = channel;
  int to = channel;
#pragma unroll
  for (int axis = 0; axis < 3; ++axis) {
    steps[axis] = static_cast<int>(params.axes[axis].strides.x);
    from += taps[axis].first * steps[axis];
    to += index[axis] * static_cast<int>(params.axes[axis].strides.out);
  }
  const T* const window =
      static_cast<const T*>(params.x) + (position * params.image_strides.x) + from;

  Reducer<T, count, IsMax> reducer;
  pdl_wait_and_trigger();
#pragma unroll 1
  for (int slice = 0; slice < taps[0].count; ++slice) {
#pragma unroll 1
    for (int top = 0; top < taps[1].count; top += side) {
#pragma unroll 1
      for (int left = 0; left < taps[2].count; left += side) {
        const T* const corner =
            window + ((slice * steps[0]) + (top * steps[1]) + (left * steps[2]));
        const auto has = [&](int tap) {
          return top + (tap / side) < taps[1].count && left + (tap % side) < taps[2].count;
        };
        Bits loaded[side * side];
#pragma unroll
        for (int tap = 0; tap < side * side; ++tap) {
          const T* const at = corner + ((tap / side * steps[1]) + (tap % side * steps[2]));
          if (has(tap)) loaded[tap] = __ldg(reinterpret_cast<const Bits*>(at));
        }
        Reducer<T, count, IsMax> partial;
#pragma unroll
        for (int tap = 0; tap < side * side; ++tap) {
          if (has(tap)) (IsCompensated ? partial : reducer).add(as_chunk<T>(loaded[tap]));
        }
        if (IsCompensated) reducer.add_partial(partial);
      }
    }
  }
  const auto divisor = divisor_of<PoolAccumulator<T>>(taps);
  const Values results = reducer.result(divisor);
  T* const out = static_cast<T*>(params.out) + (position * params.image_strides.out) + to;
  *reinterpret_cast<Values*>(out) = results;
  bool any_overflowed = false;
#pragma unroll
  for (const T result : results.values) any_overflowed |= may_have_overflowed<T, IsMax>(result);
#pragma unroll 1
  for (int i = 0; any_overflowed && i < count; ++i) {
    if (!may_have_overflowed<T, IsMax>(out[i])) continue;
    out[i] = rescaled_mean<T, int>(window + i, {taps[0].count, steps[0]}, {taps[1].count, steps[1]},
                                   {taps[2].count, steps[2]}, divisor);
  }
}

/// The result for one window of a plane in shared memory.
template <class T, bool IsMax>
__device__ __forceinline__ T result_of(const Reducer<T, 1, IsMax>& reducer, const T* plane,
                                       int width, const PoolTaps<int>& vertical,
                                       const PoolTaps<int>& horizontal) {
  const auto divisor = static_cast<PoolAccumulator<T>>(vertical.divisor) *
                       static_cast<PoolAccumulator<T>>(horizontal.divisor);
  const T result = reducer.result(divisor).values[0];
  if (!may_have_overflowed<T, IsMax>(result)) return result;
  return rescaled_mean<T, int>(plane + ((vertical.first * width) + horizontal.first), {},
                               {vertical.count, width}, {horizontal.count, 1}, divisor);
}

/// Pools one window of a plane in shared memory. With a compile-time `Side` no load is predicated:
/// taps outside the image are clamped to its edge, which leaves a maximum as it is, and which a sum
/// skips.
template <class T, bool IsMax, int Side>
__device__ __forceinline__ T pool_window(const T* plane, int width, const PoolTaps<int>& vertical,
                                         const PoolTaps<int>& horizontal) {
  using Scalar = Reducer<T, 1, IsMax>;
  Scalar reducer;
  if constexpr (Side == 0) {
    for (int h = 0; h < vertical.count; ++h) {
      const T* const row = plane + (((vertical.first + h) * width) + horizontal.first);
      constexpr int partial_taps = 64;
      for (int first = 0; first < horizontal.count; first += partial_taps) {
        Scalar partial;
        for (int tap = first; tap < min(first + partial_taps, horizontal.count); ++tap) {
          partial.add({row[tap]});
        }
        reducer.add_partial(partial);
      }
    }
  } else {
#pragma unroll
    for (int tap = 0; tap < Side; ++tap) {
      const T* const column = plane + (horizontal.first + min(tap, horizontal.count - 1));
      auto reduced = static_cast<typename Scalar::Value>(column[vertical.first * width]);
#pragma unroll
      for (int h = 1; h < Side; ++h) {
        const auto value = static_cast<typename Scalar::Value>(
            column[(vertical.first + min(h, vertical.count - 1)) * width]);
        if (IsMax || h < vertical.count) reduced = Scalar::combine(reduced, value);
      }
      auto& total = reducer.state.values[0];
      if (IsMax || tap < horizontal.count) {
        total = tap == 0 ? reduced : Scalar::combine(total, reduced);
      }
    }
  }
  return result_of(reducer, plane, width, vertical, horizontal);
}

/// One column of outputs at a stride of 1. Each row's reduction stays in a register, so that an
/// output loads only one new row.
template <class T, bool IsMax, int Side>
__device__ __forceinline__ void slide_down(const PoolParams& params, const T* plane,
                                           const PoolTaps<int>& horizontal, int row, int end_row,
                                           T* out) {
  using Scalar = Reducer<T, 1, IsMax>;
  using Value = typename Scalar::Value;
  const PoolAxis& rows = params.axes[1];
  const int width = static_cast<int>(params.axes[2].size);
  const auto reduce_row = [&](int h) {
    if (h < 0 || h >= static_cast<int>(rows.size)) return Scalar{}.state.values[0];
    const T* const first = plane + ((h * width) + horizontal.first);
    auto reduced = static_cast<Value>(first[0]);
#pragma unroll
    for (int tap = 1; tap < Side; ++tap) {
      if (tap < horizontal.count) {
        reduced = Scalar::combine(reduced, static_cast<Value>(first[tap]));
      }
    }
    return reduced;
  };
  if (row >= end_row) return;
  const int before = static_cast<int>(rows.before);
  Value recent[Side];
#pragma unroll
  for (int h = 1; h < Side; ++h) recent[h] = reduce_row(row - before + h - 1);
  for (; row < end_row; ++row) {
    Scalar reducer;
    Value& total = reducer.state.values[0];
    const Value newest = total = reduce_row(row - before + Side - 1);
#pragma unroll
    for (int h = 1; h < Side; ++h) total = Scalar::combine(total, recent[h - 1] = recent[h]);
    recent[Side - 1] = newest;
    out[row * static_cast<int>(rows.strides.out)] =
        result_of(reducer, plane, width, {rows, row, params.counts_padding}, horizontal);
  }
}

/// Dense NCHW: a block copies its tile, which is contiguous, to shared memory and pools it there.
template <class T, bool IsMax, int Side, bool Slides>
__global__ void __launch_bounds__(block_threads)
    pool_planes(const __grid_constant__ PoolParams params) {
  constexpr int count = per_vector<T>;
  const PlaneTiles& tiles = params.tiles;
  const PoolAxis& rows = params.axes[1];
  const PoolAxis& columns = params.axes[2];
  const int width = static_cast<int>(columns.size);
  const int area = static_cast<int>(rows.size) * width;

  int tile = blockIdx.x;
  const int first_row = tiles.bands.divmod(tile) * tiles.rows;
  const int end_row = min(first_row + tiles.rows, static_cast<int>(rows.outputs.value));
  const std::int64_t first_plane = std::int64_t{tile} * tiles.planes;
  const int planes = static_cast<int>(
      min(std::int64_t{tiles.planes}, (params.images * params.channels.value) - first_plane));
  const int top = PoolTaps<int>{rows, first_row, false}.first;
  const PoolTaps<int> last{rows, end_row - 1, false};
  const int size = ((planes - 1) * area) + ((last.first + last.count - top) * width);
  const T* const source = static_cast<const T*>(params.x) + (first_plane * area) + (top * width);
  // The copy keeps its offset within a vector, so that both sides of cp.async are aligned.
  T* const staged =
      dynamic_shared<T>() + (reinterpret_cast<std::uintptr_t>(source) % 16 / sizeof(T));

  const Peeled<T> peeled{source, size, 0};
  const int thread = threadIdx.x;
  pdl_wait_and_trigger();
  for (int at = peeled.head + (thread * count); at < peeled.tail; at += block_threads * count) {
    cp_async_16(staged + at, source + at);
  }
  if (thread < peeled.head) staged[thread] = source[thread];
  if (peeled.tail + thread < size) staged[peeled.tail + thread] = source[peeled.tail + thread];
  cp_async_wait_all();
  __syncthreads();

  const int column_threads = static_cast<int>(tiles.column_threads.value);
  const int items = planes * column_threads * static_cast<int>(columns.outputs.value);
  for (int item = thread; item < items; item += block_threads) {
    int plane = item;
    const int column = columns.outputs.divmod(plane);
    const int thread_in_column = tiles.column_threads.divmod(plane);
    std::int64_t image = first_plane + plane;
    const std::int64_t channel = params.channels.divmod(image);
    T* const out = static_cast<T*>(params.out) + (image * params.image_strides.out) +
                   (channel * params.channel_strides.out) + (column * columns.strides.out);
    const T* const own = staged + ((plane * area) - (top * width));
    const PoolTaps<int> horizontal{columns, column, params.counts_padding};
    if constexpr (Slides) {
      int rows_per_thread = tiles.rows + column_threads - 1;
      tiles.column_threads.divmod(rows_per_thread);
      const int row = first_row + (thread_in_column * rows_per_thread);
      slide_down<T, IsMax, Side>(params, own, horizontal, row, min(row + rows_per_thread, end_row),
                                 out);
    } else {
#pragma unroll 2
      for (int row = first_row + thread_in_column; row < end_row; row += column_threads) {
        out[row * static_cast<int>(rows.strides.out)] =
            pool_window<T, IsMax, Side>(own, width, {rows, row, params.counts_padding}, horizontal);
      }
    }
  }
}

template <void (*Kernel)(PoolParams)>
cudaError_t launch_thread_per_output(const PoolParams& params, const Target& target,
                                     cudaStream_t stream) {
  return launch(Kernel, grid_for_threads(output_count(params)), 0, target, stream, params);
}

template <class T, bool IsMax, int Side, bool Slides = false>
cudaError_t launch_planes(const PoolParams& params, const Target& target, cudaStream_t stream) {
  const std::int64_t tiles =
      params.tiles.bands.value *
      divide_up<std::int64_t>(params.images * params.channels.value, params.tiles.planes);
  return launch(pool_planes<T, IsMax, Side, Slides>, grid_for(tiles), params.tiles.shared_bytes,
                target, stream, params);
}

}  // namespace

Launcher<PoolParams> any_pooling_launcher(DType dtype, bool is_max) {
  return with_reducer(dtype, is_max, [](auto element, auto max) -> Launcher<PoolParams> {
    return launch_thread_per_output<any_windows<decltype(element), decltype(max)::value>>;
  });
}

Launcher<PoolParams> channel_pooling_launcher(DType dtype, bool is_max, int piece,
                                              std::int64_t taps) {
  return with_reducer(dtype, is_max, [&](auto element, auto max) -> Launcher<PoolParams> {
    using T = decltype(element);
    constexpr bool takes_max = decltype(max)::value;
    constexpr std::int64_t most_uncompensated_taps = 64;
    const auto with = [&](auto bits) -> Launcher<PoolParams> {
      using Bits = decltype(bits);
      if constexpr (sizeof(Bits) < sizeof(T)) {
        return nullptr;
      } else if (taps > most_uncompensated_taps) {
        return launch_thread_per_output<pool_channels<T, Bits, takes_max, !takes_max>>;
      } else {
        return launch_thread_per_output<pool_channels<T, Bits, takes_max, false>>;
      }
    };
    switch (piece) {
      case 16: return with(uint4{});
      case 8: return with(uint2{});
      case 4: return with(std::uint32_t{});
      case 2: return with(std::uint16_t{});
      default: return nullptr;
    }
  });
}

Launcher<PoolParams> plane_pooling_launcher(DType dtype, bool is_max, std::int64_t side,
                                            std::int64_t row_stride) {
  return with_reducer(dtype, is_max, [&](auto element, auto max) -> Launcher<PoolParams> {
    using T = decltype(element);
    constexpr bool takes_max = decltype(max)::value;
    // The windows that CNNs use are unrolled, in all dtypes but f64.
    if constexpr (sizeof(T) < 8) {
      if (side == 3 && row_stride == 1) return launch_planes<T, takes_max, 3, true>;
      if (side == 5 && row_stride == 1) return launch_planes<T, takes_max, 5, true>;
      if (side == 2) return launch_planes<T, takes_max, 2>;
      if (side == 3) return launch_planes<T, takes_max, 3>;
    }
    return launch_planes<T, takes_max, 0>;
  });
}

}  // namespace gemmet::detail::cuda::kernels

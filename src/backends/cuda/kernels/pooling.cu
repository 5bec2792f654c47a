#include "backends/cuda/kernels/fold.cuh"
#include "backends/cuda/kernels/launch.cuh"
#include "backends/cuda/kernels/pooling.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

/// The taps of one window along one axis that fall on the image. With int there is no dilation.
template <class Index>
struct Taps {
  __device__ __forceinline__ Taps(const PoolingAxis& axis, Index output, bool counts_padding) {
    const auto size = static_cast<Index>(axis.size);
    const auto taps = static_cast<Index>(axis.taps);
    start = (output * static_cast<Index>(axis.stride)) - static_cast<Index>(axis.before);
    first = max(start, Index{0});
    count = min(start + taps, size) - first;
    if constexpr (sizeof(Index) == 8) {
      const Index dilation = axis.dilation.value;
      if (dilation > 1) {
        Index skipped = first - start + dilation - 1;
        Index end = size - start + dilation - 1;
        axis.dilation.take(skipped);
        axis.dilation.take(end);
        first = start + (skipped * dilation);
        count = min(end, taps) - skipped;
      }
    }
    divisor = counts_padding ? min(taps, size + static_cast<Index>(axis.after) - start) : count;
  }

  Index start;
  Index first;
  Index count;
  Index divisor;
};

template <class Real, class Index>
__device__ __forceinline__ Real divisor_of(const Taps<Index> (&taps)[3]) {
  return static_cast<Real>(taps[0].divisor) * static_cast<Real>(taps[1].divisor) *
         static_cast<Real>(taps[2].divisor);
}

__host__ __device__ std::int64_t output_count(const Pooling& work) {
  return work.images * work.channels.value * work.axes[0].outputs.value *
         work.axes[1].outputs.value * work.axes[2].outputs.value;
}

template <class T, bool IsMax>
__global__ void __launch_bounds__(block_threads) any_windows(const __grid_constant__ Pooling work) {
  using Real = Carrier<T>;
  using Index = std::int64_t;
  const auto& [planes, lines, columns] = work.axes;
  wait_for_earlier_kernels();
  for (Index output = first_of_grid(); output < output_count(work); output += grid_threads()) {
    Index position = output;
    Index channel = work.channels_are_inner ? work.channels.take(position) : 0;
    Index index[3];
#pragma unroll
    for (int axis = 2; axis >= 0; --axis) index[axis] = work.axes[axis].outputs.take(position);
    if (!work.channels_are_inner) channel = work.channels.take(position);
    Offsets at =
        Nest::moved(Nest::moved({}, work.image_strides, position), work.channel_strides, channel);
    const T* const image = static_cast<const T*>(work.formula.data.a) + at.a;
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) at = Nest::moved(at, work.axes[axis].strides, index[axis]);
    const Taps<Index> taps[]{{planes, index[0], work.counts_padding},
                             {lines, index[1], work.counts_padding},
                             {columns, index[2], work.counts_padding}};

    Real held = 0;
    CompensatedSum<Real> sum;
    Index best = -1;
    for (Index plane = 0, d = taps[0].first; plane < taps[0].count;
         ++plane, d += planes.dilation.value) {
      for (Index line = 0, h = taps[1].first; line < taps[1].count;
           ++line, h += lines.dilation.value) {
        const T* const row = image + (d * planes.strides.a) + (h * lines.strides.a);
        const Index row_start = ((d * lines.size) + h) * columns.size;
#pragma unroll 2
        for (Index tap = 0, w = taps[2].first; tap < taps[2].count;
             ++tap, w += columns.dilation.value) {
          const auto value = static_cast<Real>(row[w * columns.strides.a]);
          if (!IsMax) sum.add(value);
          if (IsMax && (best < 0 || (held == held && !(value <= held)))) {
            held = value;
            best = row_start + w;
          }
        }
      }
    }
    auto result = static_cast<T>(IsMax ? held : sum.value() / divisor_of<Real>(taps));
    if (is_suspect<T, IsMax>(result)) {
      result = scaled_mean<T, Index>(
          image + (taps[0].first * planes.strides.a) + (taps[1].first * lines.strides.a) +
              (taps[2].first * columns.strides.a),
          {taps[0].count, planes.strides.a}, {taps[1].count, lines.strides.a},
          {taps[2].count, columns.strides.a}, divisor_of<Real>(taps));
    }
    static_cast<T*>(work.formula.data.out)[at.out] = result;
    if (!IsMax || work.formula.data.c == nullptr) continue;
    if (work.has_wide_indices) {
      static_cast<std::int64_t*>(work.formula.data.c)[at.c] = best;
    } else {
      static_cast<std::int32_t*>(work.formula.data.c)[at.c] = static_cast<std::int32_t>(best);
    }
  }
}

/// A thread takes a vector of channels, and a window 3 by 3 taps at a time.
template <class T, bool IsMax, bool IsLong>
__global__ void __launch_bounds__(block_threads) by_channels(const __grid_constant__ Pooling work) {
  constexpr int count = per_vector<T>;
  constexpr int side = 3;
  using Values = Chunk<T, count>;
  std::int64_t position = first_of_grid();
  if (position >= output_count(work)) return;
  const int channel = static_cast<int>(work.channels.take(position)) * count;
  int index[3];
#pragma unroll
  for (int axis = 2; axis >= 0; --axis) {
    index[axis] = static_cast<int>(work.axes[axis].outputs.take(position));
  }
  const Taps<int> taps[]{{work.axes[0], index[0], work.counts_padding},
                         {work.axes[1], index[1], work.counts_padding},
                         {work.axes[2], index[2], work.counts_padding}};
  int steps[3];
  int from = channel;
  int to = channel;
#pragma unroll
  for (int axis = 0; axis < 3; ++axis) {
    steps[axis] = static_cast<int>(work.axes[axis].strides.a);
    from += taps[axis].first * steps[axis];
    to += index[axis] * static_cast<int>(work.axes[axis].strides.out);
  }
  const T* const window =
      static_cast<const T*>(work.formula.data.a) + (position * work.image_strides.a) + from;

  Fold<T, count, IsMax> fold;
  wait_for_earlier_kernels();
#pragma unroll 1
  for (int plane = 0; plane < taps[0].count; ++plane) {
#pragma unroll 1
    for (int top = 0; top < taps[1].count; top += side) {
#pragma unroll 1
      for (int left = 0; left < taps[2].count; left += side) {
        const T* const corner =
            window + ((plane * steps[0]) + (top * steps[1]) + (left * steps[2]));
        const auto has = [&](int tap) {
          return top + (tap / side) < taps[1].count && left + (tap % side) < taps[2].count;
        };
        uint4 loaded[side * side];
#pragma unroll
        for (int tap = 0; tap < side * side; ++tap) {
          const T* const at = corner + ((tap / side * steps[1]) + (tap % side * steps[2]));
          if (has(tap)) loaded[tap] = __ldg(reinterpret_cast<const uint4*>(at));
        }
        Fold<T, count, IsMax> run;
#pragma unroll
        for (int tap = 0; tap < side * side; ++tap) {
          if (has(tap)) (IsLong ? run : fold).add(as_chunk<T>(loaded[tap]));
        }
        if (IsLong) fold.add_run(run);
      }
    }
  }
  const auto divisor = divisor_of<Carrier<T>>(taps);
  const Values results = fold.result(divisor);
  T* const out = static_cast<T*>(work.formula.data.out) + (position * work.image_strides.out) + to;
  *reinterpret_cast<Values*>(out) = results;
  bool has_suspect = false;
#pragma unroll
  for (const T result : results.values) has_suspect |= is_suspect<T, IsMax>(result);
#pragma unroll 1
  for (int i = 0; has_suspect && i < count; ++i) {
    if (!is_suspect<T, IsMax>(out[i])) continue;
    out[i] = scaled_mean<T, int>(window + i, {taps[0].count, steps[0]}, {taps[1].count, steps[1]},
                                 {taps[2].count, steps[2]}, divisor);
  }
}

/// The result for one window of a plane in shared memory.
template <class T, bool IsMax>
__device__ __forceinline__ T result_of(const Fold<T, 1, IsMax>& fold, const T* plane, int width,
                                       const Taps<int>& down, const Taps<int>& along) {
  const auto divisor =
      static_cast<Carrier<T>>(down.divisor) * static_cast<Carrier<T>>(along.divisor);
  const T result = fold.result(divisor).values[0];
  if (!is_suspect<T, IsMax>(result)) return result;
  return scaled_mean<T, int>(plane + ((down.first * width) + along.first), {}, {down.count, width},
                             {along.count, 1}, divisor);
}

/// One window of a plane in shared memory. With a known side no load needs a test: taps that fall
/// off the image read its edge again, which a maximum does not mind and a sum passes over.
template <class T, bool IsMax, int Side>
__device__ __forceinline__ T pool_window(const T* plane, int width, const Taps<int>& down,
                                         const Taps<int>& along) {
  using Folded = Fold<T, 1, IsMax>;
  Folded fold;
  if constexpr (Side == 0) {
    for (int line = 0; line < down.count; ++line) {
      const T* const row = plane + (((down.first + line) * width) + along.first);
      constexpr int run_taps = 64;
      for (int first = 0; first < along.count; first += run_taps) {
        Folded run;
        for (int tap = first; tap < min(first + run_taps, along.count); ++tap) run.add({row[tap]});
        fold.add_run(run);
      }
    }
  } else {
#pragma unroll
    for (int tap = 0; tap < Side; ++tap) {
      const T* const column = plane + (along.first + min(tap, along.count - 1));
      auto held = static_cast<typename Folded::Held>(column[down.first * width]);
#pragma unroll
      for (int line = 1; line < Side; ++line) {
        const auto value = static_cast<typename Folded::Held>(
            column[(down.first + min(line, down.count - 1)) * width]);
        if (IsMax || line < down.count) held = Folded::of(held, value);
      }
      auto& total = fold.held.values[0];
      if (IsMax || tap < along.count) total = tap == 0 ? held : Folded::of(total, held);
    }
  }
  return result_of(fold, plane, width, down, along);
}

/// The windows of one column at a stride of 1, each of which adds one row to those of the last.
template <class T, bool IsMax, int Side>
__device__ __forceinline__ void slide_down(const Pooling& work, const T* plane,
                                           const Taps<int>& along, int row, int end_row, T* out) {
  using Folded = Fold<T, 1, IsMax>;
  using Held = typename Folded::Held;
  const PoolingAxis& lines = work.axes[1];
  const int width = static_cast<int>(work.axes[2].size);
  const auto fold_line = [&](int line) {
    if (line < 0 || line >= static_cast<int>(lines.size)) return Folded{}.held.values[0];
    const T* const first = plane + ((line * width) + along.first);
    auto held = static_cast<Held>(first[0]);
#pragma unroll
    for (int tap = 1; tap < Side; ++tap) {
      if (tap < along.count) held = Folded::of(held, static_cast<Held>(first[tap]));
    }
    return held;
  };
  if (row >= end_row) return;
  const int before = static_cast<int>(lines.before);
  Held recent[Side];
#pragma unroll
  for (int line = 1; line < Side; ++line) recent[line] = fold_line(row - before + line - 1);
  for (; row < end_row; ++row) {
    Folded fold;
    Held& total = fold.held.values[0];
    const Held newest = total = fold_line(row - before + Side - 1);
#pragma unroll
    for (int line = 1; line < Side; ++line)
      total = Folded::of(total, recent[line - 1] = recent[line]);
    recent[Side - 1] = newest;
    out[row * static_cast<int>(lines.strides.out)] =
        result_of(fold, plane, width, {lines, row, work.counts_padding}, along);
  }
}

template <class T, bool IsMax, int Side, bool Slides>
__global__ void __launch_bounds__(block_threads) by_planes(const __grid_constant__ Pooling work) {
  constexpr int count = per_vector<T>;
  extern __shared__ uint4 shared_vectors[];
  const PlaneTiles& tiles = work.tiles;
  const PoolingAxis& lines = work.axes[1];
  const PoolingAxis& columns = work.axes[2];
  const int width = static_cast<int>(columns.size);
  const int area = static_cast<int>(lines.size) * width;

  int tile = blockIdx.x;
  const int first_row = tiles.bands.take(tile) * tiles.rows;
  const int end_row = min(first_row + tiles.rows, static_cast<int>(lines.outputs.value));
  const std::int64_t first_plane = std::int64_t{tile} * tiles.planes;
  const int planes = static_cast<int>(
      min(std::int64_t{tiles.planes}, (work.images * work.channels.value) - first_plane));
  const int top = Taps<int>{lines, first_row, false}.first;
  const Taps<int> last{lines, end_row - 1, false};
  const int size = ((planes - 1) * area) + ((last.first + last.count - top) * width);
  const T* const source =
      static_cast<const T*>(work.formula.data.a) + (first_plane * area) + (top * width);
  T* const staged = reinterpret_cast<T*>(shared_vectors) +
                    (reinterpret_cast<std::uintptr_t>(source) % 16 / sizeof(T));

  const Cut<T> cut{source, size, 0};
  const int thread = threadIdx.x;
  wait_for_earlier_kernels();
  for (int at = cut.head + (thread * count); at < cut.tail; at += block_threads * count) {
    copy_to_shared(staged + at, source + at);
  }
  if (thread < cut.head) staged[thread] = source[thread];
  if (cut.tail + thread < size) staged[cut.tail + thread] = source[cut.tail + thread];
  wait_for_copies_to_shared();
  __syncthreads();

  const int sharers = static_cast<int>(tiles.sharers.value);
  const int items = planes * sharers * static_cast<int>(columns.outputs.value);
  for (int item = thread; item < items; item += block_threads) {
    int plane = item;
    const int column = columns.outputs.take(plane);
    const int sharer = tiles.sharers.take(plane);
    std::int64_t image = first_plane + plane;
    const std::int64_t channel = work.channels.take(image);
    T* const out = static_cast<T*>(work.formula.data.out) + (image * work.image_strides.out) +
                   (channel * work.channel_strides.out) + (column * columns.strides.out);
    const T* const own = staged + ((plane * area) - (top * width));
    const Taps<int> along{columns, column, work.counts_padding};
    if constexpr (Slides) {
      int run = tiles.rows + sharers - 1;
      tiles.sharers.take(run);
      const int row = first_row + (sharer * run);
      slide_down<T, IsMax, Side>(work, own, along, row, min(row + run, end_row), out);
    } else {
#pragma unroll 2
      for (int row = first_row + sharer; row < end_row; row += sharers) {
        out[row * static_cast<int>(lines.strides.out)] =
            pool_window<T, IsMax, Side>(own, width, {lines, row, work.counts_padding}, along);
      }
    }
  }
}

template <void (*Kernel)(Pooling)>
cudaError_t launch_by_outputs(const Pooling& work, const Target& target, cudaStream_t stream) {
  return launch(Kernel, grid_for_threads(output_count(work)), 0, target, stream, work);
}

template <class T, bool IsMax, int Side, bool Slides = false>
cudaError_t launch_by_planes(const Pooling& work, const Target& target, cudaStream_t stream) {
  const std::int64_t tiles =
      work.tiles.bands.value *
      divide_up<std::int64_t>(work.images * work.channels.value, work.tiles.planes);
  return launch(by_planes<T, IsMax, Side, Slides>, grid_for(tiles), work.tiles.shared_bytes, target,
                stream, work);
}

}  // namespace

Launcher<Pooling> any_pooling_launcher(DType dtype, bool is_max) {
  return with_fold(dtype, is_max, [](auto element, auto max) -> Launcher<Pooling> {
    return launch_by_outputs<any_windows<decltype(element), decltype(max)::value>>;
  });
}

Launcher<Pooling> channel_pooling_launcher(DType dtype, bool is_max, std::int64_t taps) {
  return with_fold(dtype, is_max, [&](auto element, auto max) -> Launcher<Pooling> {
    using T = decltype(element);
    constexpr bool takes_max = decltype(max)::value;
    constexpr std::int64_t most_plain_taps = 64;
    if (taps > most_plain_taps) return launch_by_outputs<by_channels<T, takes_max, !takes_max>>;
    return launch_by_outputs<by_channels<T, takes_max, false>>;
  });
}

Launcher<Pooling> plane_pooling_launcher(DType dtype, bool is_max, std::int64_t square,
                                         std::int64_t row_stride) {
  return with_fold(dtype, is_max, [&](auto element, auto max) -> Launcher<Pooling> {
    using T = decltype(element);
    constexpr bool takes_max = decltype(max)::value;
    // The dtypes of networks get kernels for the windows of networks.
    if constexpr (sizeof(T) < 8) {
      if (square == 3 && row_stride == 1) return launch_by_planes<T, takes_max, 3, true>;
      if (square == 5 && row_stride == 1) return launch_by_planes<T, takes_max, 5, true>;
      if (square == 2) return launch_by_planes<T, takes_max, 2>;
      if (square == 3) return launch_by_planes<T, takes_max, 3>;
    }
    return launch_by_planes<T, takes_max, 0>;
  });
}

}  // namespace gemmet::detail::cuda::kernels

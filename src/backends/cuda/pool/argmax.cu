// Max pooling that says where each maximum is.

#include "backends/cuda/pool/lanes.cuh"
#include "backends/cuda/pool/maxima.cuh"
#include "backends/cuda/pool/pooling.hpp"
#include "backends/cuda/pool/taps.cuh"

namespace gemmet::detail::cuda::kernels {
namespace {

template <class T, bool IsVectorised>
__global__ void __launch_bounds__(block_threads)
    pool_with_places(const __grid_constant__ ArgmaxParams params) {
  constexpr int count = per_vector<T>;
  // The loads in flight.
  constexpr int tall = IsVectorised ? 3 : 1;
  constexpr int wide = 3;
  const PoolParams& pool = params.pool;
  const PoolAxis& slices = pool.axes[0];
  const PoolAxis& rows = pool.axes[1];
  const PoolAxis& columns = pool.axes[2];
  if (global_thread_index() >= params.lanes.threads) return;
  using OwnLanes = Lanes<count, IsVectorised>;
  const OwnLanes lanes{params.lanes, slices.outputs, rows.outputs, columns.outputs};
  const PoolTaps<int, true> taps[]{{slices, lanes.index[0], false},
                                   {rows, lanes.index[1], false},
                                   {columns, lanes.index[2], false}};
  const int row_taps = params.row_taps.size();
  const int column_taps = params.column_taps.size();
  int steps[3];
  const T* window =
      lanes.origin(static_cast<const T*>(pool.x), pool.image_strides.x, pool.channel_strides.x);
  int from = 0;
#pragma unroll
  for (int axis = 0; axis < 3; ++axis) {
    const auto stride = static_cast<unsigned>(pool.axes[axis].strides.x);
    // It wraps only where there is no second tap.
    steps[axis] = static_cast<int>(stride * pool.axes[axis].dilation.size());
    from += taps[axis].first * static_cast<int>(stride);
  }
  window += from;
  const int first_tap =
      (((taps[0].skipped * row_taps) + taps[1].skipped) * column_taps) + taps[2].skipped;

  Maxima<T> maxima{first_tap};
  // Taps must come in row-major order, so several rows go at once only if they are whole.
  const int rows_at_once = taps[2].count <= wide ? tall : 1;
  pdl_wait_and_trigger();
#pragma unroll 1
  for (BoxWalk walk; walk.slice < taps[0].count;
       walk.advance(rows_at_once, taps[1].count, wide, taps[2].count)) {
    const int slice = walk.slice;
    const int top = walk.top;
    const int left = walk.left;
    const int height = min(taps[1].count - top, rows_at_once);
    const int corner = (slice * steps[0]) + (top * steps[1]) + (left * steps[2]);
    const int corner_tap = first_tap + (((slice * row_taps) + top) * column_taps) + left;
    const auto has = [&](int i) { return i / wide < height && left + (i % wide) < taps[2].count; };
    typename OwnLanes::template Loaded<T> loaded[tall * wide] = {};
#pragma unroll
    for (int i = 0; i < tall * wide; ++i) {
      if (!has(i)) continue;
      loaded[i] = lanes.load(window + (corner + (i / wide * steps[1]) + (i % wide * steps[2])),
                             pool.channel_strides.x);
    }
#pragma unroll
    for (int i = 0; i < tall * wide; ++i) {
      if (has(i)) maxima.add(loaded[i].get(), corner_tap + (i / wide * column_taps) + (i % wide));
    }
  }

  const auto place = [&](auto* data, std::int64_t PoolOffsets::* operand) {
    int offset = 0;
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
      offset += lanes.index[axis] * static_cast<int>(pool.axes[axis].strides.*operand);
    }
    return data + (lanes.image * pool.image_strides.*operand) + offset;
  };
  Chunk<T, count> values;
  memcpy(&values, maxima.values, sizeof values);
  lanes.store(values,
              lanes.origin(place(static_cast<T*>(pool.out), &PoolOffsets::out), 0,
                           pool.channel_strides.out),
              pool.channel_strides.out);
  if (pool.taps != nullptr) {
    Chunk<std::uint8_t, count> bytes;
#pragma unroll
    for (int lane = 0; lane < count; ++lane) bytes.values[lane] = maxima.tap(lane);
    lanes.store(bytes,
                lanes.origin(place(pool.taps, &PoolOffsets::taps), 0, pool.channel_strides.taps),
                pool.channel_strides.taps);
  }
  if (pool.indices == nullptr) return;
  const auto store_indices = [&](auto* indices) {
    auto* const first = place(indices, &PoolOffsets::indices);
#pragma unroll
    for (int lane = 0; lane < count; ++lane) {
      int slice = maxima.tap(lane);
      const int column = params.column_taps.divmod(slice);
      const int row = params.row_taps.divmod(slice);
      const int d = taps[0].start + (slice * slices.dilation.size());
      const int h = taps[1].start + (row * rows.dilation.size());
      const int w = taps[2].start + (column * columns.dilation.size());
      first[lanes.channel(lane) * static_cast<int>(pool.channel_strides.indices)] =
          (((d * static_cast<int>(rows.size)) + h) * static_cast<int>(columns.size)) + w;
    }
  };
  if (pool.indices_are_i64) {
    store_indices(static_cast<std::int64_t*>(pool.indices));
  } else {
    store_indices(static_cast<std::int32_t*>(pool.indices));
  }
}

}  // namespace

Launcher<ArgmaxParams> argmax_pooling_launcher(DType dtype, bool is_vectorised) {
  return with_lanes(
      dtype, is_vectorised, [](auto element, auto vectorised) -> Launcher<ArgmaxParams> {
        return [](const ArgmaxParams& params, const Target& target, cudaStream_t stream) {
          return launch(pool_with_places<decltype(element), decltype(vectorised)::value>,
                        grid_for_threads(params.lanes.threads), 0, target, stream, params);
        };
      });
}

}  // namespace gemmet::detail::cuda::kernels

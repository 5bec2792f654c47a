#pragma once

// The kernels whose blocks are a BlockShape of any size: Kernel::columns, unaligned_columns and
// general, and the one that merges the splits.

#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/reduce/reducers.cuh"
#include "backends/cuda/reduce/vectors.cuh"

namespace gemmet::detail::cuda::kernels::over_axes {

/// A thread's place in its block. The threads that are left over have no lane.
struct Cell {
  __device__ __forceinline__ explicit Cell(const BlockShape& block) {
    int outer = static_cast<int>(threadIdx.x);
    const int inner = block.lanes_are_inner ? block.lanes.divmod(outer) : block.width.divmod(outer);
    const int across = block.lanes_are_inner ? outer : inner;
    lane = block.lanes_are_inner ? inner : outer;
    if (across >= block.width.size()) lane = block_threads;
    column = (std::int64_t{blockIdx.x} * block.width.size()) + across;
  }
  int lane;
  /// Among all blocks'.
  std::int64_t column;
};

/// A tree in shared memory, after which lane 0 has all lanes' states. Each thread writes its own
/// once, as it drops out, so a level needs only one barrier.
template <class Reducer, int Width>
__device__ __forceinline__ void merge_lanes(typename Reducer::State (&states)[Width],
                                            const BlockShape& block, int lane) {
  __shared__ typename Reducer::State shared[Width][block_threads];
  const int lane_step = block.lanes_are_inner ? 1 : block.width.size();
#pragma unroll 1
  for (int lanes = block.lanes.size(); lanes > 1; lanes = (lanes + 1) / 2) {
    const int half = (lanes + 1) / 2;
    if (lane >= half && lane < lanes) {
#pragma unroll
      for (int i = 0; i < Width; ++i) shared[i][threadIdx.x] = states[i];
    }
    __syncthreads();
    if (lane + half < lanes) {
#pragma unroll
      for (int i = 0; i < Width; ++i) {
        Reducer::merge(states[i], shared[i][threadIdx.x + (half * lane_step)]);
      }
    }
  }
}

/// Stores the first `count` results, as vectors if out allows.
template <class Reducer, class Out, int Width>
__device__ __forceinline__ void store_results(const ReduceParams& params, Out* out, int count,
                                              const typename Reducer::State (&states)[Width]) {
  Chunk<Out, Width> chunk;
#pragma unroll
  for (int i = 0; i < Width; ++i) chunk.values[i] = Reducer{params}.template result<Out>(states[i]);
  const std::int64_t stride = params.kept.dims[0].strides.to;
  if (Width == 1 || (count == Width && stride == 1 && skew_of(out) == 0)) {
    *reinterpret_cast<Chunk<Out, Width>*>(out) = chunk;
  } else {
#pragma unroll
    for (int i = 0; i < Width; ++i) {
      if (i < count) out[i * stride] = chunk.values[i];
    }
  }
}

/// Adds a batch of rows, from `x` on, to a thread's states. Row i exists if
/// i * lanes < left. The first has argmax's `index`.
template <Kernel Which, class Reducer, int Width>
__device__ __forceinline__ void add_rows(const Reducer& reducer,
                                         typename Reducer::State (&states)[Width], const char*& x,
                                         int left, std::int64_t index) {
  using T = typename Reducer::Element;
  constexpr int batch = batch_of(Which, sizeof(T));
  const ReduceParams& params = reducer.params;
  const int lanes = params.block.lanes.size();
  const Word<T> neutral = word_of<T>(reducer.neutral());
  Accumulator<T> values[batch];
  if constexpr (Which == Kernel::general) {
    Word<T> words[batch];
#pragma unroll
    for (int i = 0; i < batch; ++i, step_by(x, params.hop_bytes)) {
      words[i] = neutral;
      if (i * lanes < left) words[i] = __ldca(reinterpret_cast<const Stored<T>*>(x));
    }
#pragma unroll
    for (int i = 0; i < batch; ++i) values[i] = value_in<T>(words[i]);
    reducer.add(states[0], values, index, lanes * params.step.to);
  } else {
    const auto halves = as_chunk<std::uint32_t>(neutral);
    const std::uint32_t low = halves.values[0];
    const std::uint32_t high = halves.values[sizeof(T) / 8];
    // An unaligned row is loaded as the two vectors that cover it.
    uint4 vectors[batch][2];
    int skews[batch];
#pragma unroll
    for (int i = 0; i < batch; ++i, step_by(x, params.hop_bytes)) {
      vectors[i][0] = vectors[i][1] = {low, high, low, high};
      skews[i] = skew_of(x);
      if (i * lanes >= left) continue;
      if constexpr (Which == Kernel::columns) {
        vectors[i][0] = __ldca(reinterpret_cast<const uint4*>(x));
      } else {
        const uint4* const source = vector_holding(x);
        vectors[i][0] = load_within(source, params.bounds);
        if (reinterpret_cast<std::uintptr_t>(source + 1) < params.bounds.span.end) {
          vectors[i][1] = load_within(source + 1, params.bounds);
        }
      }
    }
    if constexpr (Which == Kernel::unaligned_columns) {
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        vectors[i][0] = funnel_shifted<uint4, 1>(vectors[i], skews[i]).values[0];
      }
    }
#pragma unroll
    for (int j = 0; j < Width; ++j) {
#pragma unroll
      for (int i = 0; i < batch; ++i) values[i] = value_in<T>(vectors[i][0], j);
      reducer.add(states[j], values, index, lanes * params.step.to);
    }
  }
}

template <class Reducer, Kernel Which>
__global__ void __launch_bounds__(block_threads, resident_blocks(Which))
    reduce_columns(const __grid_constant__ ReduceParams params) {
  using T = typename Reducer::Element;
  using State = typename Reducer::State;
  constexpr int width = Which == Kernel::general ? 1 : per_vector<T>;
  constexpr int batch = batch_of(Which, sizeof(T));
  const Reducer reducer{params};
  const int lanes = params.block.lanes.size();
  const Cell cell{params.block};

  std::int64_t output = cell.column;
  int count = 1;
  if constexpr (width > 1) {
    const std::int64_t row = params.kept.dims[0].size.value;
    const std::int64_t column = params.row_vectors.divmod(output) * width;
    output = (output * row) + column;
    count = static_cast<int>(min(row - column, std::int64_t{width}));
  }
  const bool exists = cell.lane < lanes && output < params.kept.count;
  const T* const own = static_cast<const T*>(params.x) + params.kept.offsets(exists ? output : 0).x;
  State states[width];
#pragma unroll
  for (int i = 0; i < width; ++i) states[i] = Reducer::identity();

  const std::int64_t end = min(params.items, (blockIdx.y + 1) * params.split_items);
  pdl_wait_and_trigger();
  for (std::int64_t item = blockIdx.y * params.split_items; exists && item < end;) {
    // A run of items lies in one line, and is short enough to count its rows in 32 bits.
    std::int64_t line = item;
    const std::int64_t in_line = params.line_items.divmod(line);
    const std::int64_t run =
        min(min(end - item, params.line_items.value - in_line), std::int64_t{1} << 16);
    const std::int64_t position = (in_line * batch * lanes) + cell.lane;
    const Offsets start = advanced(params.lines.offsets(line), params.step, position);
    const auto* x = reinterpret_cast<const char*>(own + start.x);
    std::int64_t index = start.to;
    item += run;
#pragma unroll 1
    for (auto left = static_cast<int>(min(params.length - position, run * batch * lanes)); left > 0;
         left -= batch * lanes, index += batch * lanes * params.step.to) {
      add_rows<Which>(reducer, states, x, left, index);
    }
  }

  merge_lanes<Reducer>(states, params.block, cell.lane);
  if (cell.lane != 0 || !exists) return;
  if (params.splits > 1) {
#pragma unroll
    for (int i = 0; i < width; ++i) {
      if (i < count) own_partials<State>(params)[output + i] = states[i];
    }
    return;
  }
  const Offsets at = params.kept.offsets(output);
  with_out<Reducer>(params,
                    [&](auto* out) { store_results<Reducer>(params, out + at.to, count, states); });
}

template <class Reducer>
__global__ void __launch_bounds__(block_threads)
    merge_splits(const __grid_constant__ ReduceParams params) {
  using State = typename Reducer::State;
  constexpr int batch = 8;
  const int lanes = params.merging_block.lanes.size();
  const Cell cell{params.merging_block};
  const bool exists = cell.lane < lanes && cell.column < params.kept.count;
  const Offsets at = params.kept.offsets(exists ? cell.column : 0);
  const State* const partials = static_cast<const State*>(params.partials) + cell.column;

  State state[1] = {Reducer::identity()};
  pdl_wait_and_trigger();
#pragma unroll 1
  for (int first = cell.lane; exists && first < params.splits; first += batch * lanes) {
    State loaded[batch];
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      const int split = first + (i * lanes);
      loaded[i] = split < params.splits ? partials[split * params.kept.count] : Reducer::identity();
    }
#pragma unroll
    for (int i = 0; i < batch; ++i) Reducer::merge(state[0], loaded[i]);
  }
  merge_lanes<Reducer>(state, params.merging_block, cell.lane);
  if (cell.lane == 0 && exists) store_result<Reducer>(params, at.to, state[0]);
}

}  // namespace gemmet::detail::cuda::kernels::over_axes

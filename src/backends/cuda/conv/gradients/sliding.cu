// A filter gradient for thin f32 groups. A thread slides down its piece of dout, and keeps the last
// rows of it in registers, so each row of x that it loads serves all its rows of taps.

#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/common/ptx.cuh"
#include "backends/cuda/conv/gradients/sliding.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

/// The first of a thread's taps.
struct Taps {
  int row;
  int column;
};

/// The first output of the piece whose digit it takes off `index`.
__device__ __forceinline__ int first_output(const SlidingParams::Axis& axis, int length,
                                            int& index) {
  int piece = axis.pieces.divmod(index);
  const int phase = axis.phases.divmod(piece);
  return phase + (piece * length * axis.phases.size());
}

template <int Step, int Rows, int Columns>
__device__ __forceinline__ void add_piece(const SlidingParams& params, float (&sums)[Rows][Columns],
                                          const float* x, const float* dout, Taps taps, int piece) {
  constexpr int width = ((sliding_run - 1) * Step) + Columns;
  const SlidingParams::Axis& rows = params.rows;
  const SlidingParams::Axis& columns = params.columns;
  const int column = first_output(columns, sliding_run, piece);
  int row = first_output(rows, params.band_rows, piece);
  const int left = (column * columns.stride) + (taps.column * columns.dilation) - columns.before;
  int top = (row * rows.stride) + (taps.row * rows.dilation) - rows.before;
  x = advanced(advanced(x, piece * params.image_strides.x), columns.strides.x, left);
  dout = advanced(advanced(dout, piece * params.image_strides.out), columns.strides.out, column);
  unsigned x_columns = 0;
#pragma unroll
  for (int i = 0; i < width; ++i) {
    const unsigned at = left + (i * columns.dilation);
    x_columns |= (at < static_cast<unsigned>(columns.size) ? 1U : 0U) << i;
  }
  const int outputs_left = columns.outputs - column;
  const auto has_output = [&](int i) { return i * columns.phases.size() < outputs_left; };
  const int end = min(row + (params.band_rows * rows.phases.size()), rows.outputs);

  // Row r of these lies r steps back, and bit r says whether it is in the piece. What is not must
  // not be multiplied as zeros, which would carry in a NaN from x.
  float gradients[Rows][sliding_run] = {};
  unsigned live = 0;
#pragma unroll 1
  for (;; row += rows.phases.size(), top += rows.phases.size() * rows.stride) {
    live = ((live << 1U) | (row < end ? 1U : 0U)) & ((1U << Rows) - 1);
    if (live == 0) break;
#pragma unroll
    for (int r = Rows - 1; r > 0; --r) memcpy(gradients[r], gradients[r - 1], sizeof gradients[r]);
    const float* const dout_row = advanced(dout, rows.strides.out, row);
#pragma unroll
    for (int i = 0; i < sliding_run; ++i) {
      const float* const at = advanced(dout_row, columns.phases.size() * columns.strides.out, i);
      gradients[0][i] = __uint_as_float(load_or_zero(at, row < end && has_output(i)));
    }
    if (static_cast<unsigned>(top) >= static_cast<unsigned>(rows.size)) continue;
    const float* const x_row = advanced(x, top * rows.strides.x);
    float inputs[width];
#pragma unroll
    for (int i = 0; i < width; ++i) {
      const float* const at = advanced(x_row, columns.dilation * columns.strides.x, i);
      inputs[i] = __uint_as_float(load_or_zero(at, (x_columns >> i & 1) != 0));
    }
#pragma unroll
    for (int r = 0; r < Rows; ++r) {
      if ((live >> r & 1) == 0) continue;
#pragma unroll
      for (int i = 0; i < sliding_run; ++i) {
        if (!has_output(i)) continue;
#pragma unroll
        for (int c = 0; c < Columns; ++c) sums[r][c] += gradients[r][i] * inputs[(i * Step) + c];
      }
    }
  }
}

template <int Rows, int Columns, int Step>
__global__ void __launch_bounds__(block_threads, Rows* Columns > 25 ? 2 : (Columns > 3 ? 3 : 4))
    sliding_filter_gradient(const __grid_constant__ SlidingParams params) {
  __shared__ float exchange[Columns][block_threads];
  const int lanes = 1 << params.lanes_log;
  const int block_items = block_threads >> params.lanes_log;
  const int lane_step = params.lanes_are_inner ? 1 : block_items;
  const int lane = threadIdx.x / lane_step % lanes;
  int item = (blockIdx.x * block_items) +
             (params.lanes_are_inner ? threadIdx.x / lanes : threadIdx.x % block_items);
  const bool exists = item < params.items;
  const int pair = params.pairs.divmod(item);
  const int column_tile = params.columns.tiles.divmod(item);
  const int row_phase = params.rows.tap_step.divmod(item);
  const Taps taps{row_phase + (item * Rows * params.rows.tap_step.size()), column_tile * Columns};
  int filter = pair;
  const int own_channel = params.group_channels.divmod(filter);
  int group = filter;
  params.group_filters.divmod(group);
  const int channel = (group * params.group_channels.size()) + own_channel;

  pdl_wait_and_trigger();
  const int begin = blockIdx.y * params.split_pieces;
  const int end =
      exists && taps.row < params.rows.taps ? min(begin + params.split_pieces, params.pieces) : 0;
  float sums[Rows][Columns] = {};
#pragma unroll 1
  for (int piece = begin + lane; piece < end; piece += lanes) {
    add_piece<Step>(params, sums, params.x + (channel * params.channel_strides.x),
                    params.dout + (filter * params.channel_strides.out), taps, piece);
  }

  float* const partials =
      static_cast<float*>(params.merge.partials) + (blockIdx.y * params.merge.weights.count) + pair;
#pragma unroll
  for (int r = 0; r < Rows; ++r) {
    if (r > 0) __syncthreads();
#pragma unroll
    for (int c = 0; c < Columns; ++c) exchange[c][threadIdx.x] = sums[r][c];
    __syncthreads();
    const int row = taps.row + (r * params.rows.tap_step.size());
    if (!exists || row >= params.rows.taps) continue;
#pragma unroll 1
    for (int c = lane; c < min(Columns, params.columns.taps - taps.column); c += lanes) {
      float sum = 0;
#pragma unroll 4
      for (int other = 0; other < lanes; ++other) {
        sum += exchange[c][threadIdx.x + ((other - lane) * lane_step)];
      }
      partials[((row * params.columns.taps) + taps.column + c) * params.pairs.size()] = sum;
    }
  }
}

template <int Index>
cudaError_t launch_sliding(const SlidingParams& params, const Target& target, cudaStream_t stream) {
  constexpr SlidingShape shape = sliding_shapes[Index];
  const dim3 grid(grid_for_threads(std::int64_t{params.items} << params.lanes_log),
                  params.merge.splits);
  const cudaError_t status = launch(sliding_filter_gradient<shape.rows, shape.columns, shape.step>,
                                    grid, 0, target, stream, params);
  return status != cudaSuccess ? status : launch_merge(params.merge, target, stream);
}

}  // namespace

Launcher<SlidingParams> sliding_launcher(int shape) {
  constexpr Launcher<SlidingParams> launchers[] = {launch_sliding<0>, launch_sliding<1>,
                                                   launch_sliding<2>, launch_sliding<3>,
                                                   launch_sliding<4>};
  return launchers[shape];
}

}  // namespace gemmet::detail::cuda::kernels

#include "backends/common/resampling.hpp"
#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/common/numbers.cuh"
#include "backends/cuda/common/shared_memory.cuh"
#include "backends/cuda/pool/unit_stride.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

using Axis = UnitStrideParams::Axis;
constexpr int lanes = unit_stride_lanes;
using Floats = Chunk<float, lanes>;

/// A block's elements of one operand. Each lane has `count` of them, or fewer in the last block.
template <class T>
class Share {
 public:
  __device__ __forceinline__ Share(const UnitStrideParams& params, void* data, int plane_pixels)
      : count(params.lane_planes * plane_pixels) {
    const int first = static_cast<int>(blockIdx.x) * lanes * params.lane_planes;
    first_ = static_cast<T*>(data) + (std::int64_t{first} * plane_pixels);
    total_ = min(params.planes - first, lanes * params.lane_planes) * plane_pixels;
  }

  __device__ __forceinline__ T load(int i, int lane) const {
    return __ldg(first_ + min(i + (lane * count), total_ - 1));
  }
  __device__ __forceinline__ void store(int i, int lane, T value) const {
    if (i + (lane * count) < total_) first_[i + (lane * count)] = value;
  }

  int count;

 private:
  T* first_;
  int total_;
};

/// Of one output's window along an axis, in a line whose pixels are `step` apart. The first NaN
/// wins, or else the first of equals.
struct LineMaxima {
  __device__ __forceinline__ LineMaxima(const Axis& axis, int output, const Floats* line,
                                        int step) {
    const int start = output - axis.before;
    const int end = min(axis.taps, axis.size.size() - start);
    int tap = max(-start, 0);
    line += (start + tap) * step;
    best = *line;
#pragma unroll
    for (int& own : taps) own = tap;
#pragma unroll 1
    for (++tap; tap < end; ++tap) {
      const Floats next = *(line += step);
#pragma unroll
      for (int lane = 0; lane < lanes; ++lane) {
        float& value = best.values[lane];
        const bool wins = !(next.values[lane] <= value) && value == value;
        value = wins ? next.values[lane] : value;
        taps[lane] = wins ? tap : taps[lane];
      }
    }
  }

  Floats best;
  int taps[lanes];
};

/// A maximum is separable: along the rows, and then down the columns of those results.
template <class T>
__global__ void __launch_bounds__(block_threads)
    pool_planes(const __grid_constant__ UnitStrideParams params) {
  const Axis& rows = params.rows;
  const Axis& columns = params.columns;
  const int width = columns.outputs.size();
  Floats* const pixels = dynamic_shared<Floats>();
  Floats* const maxima = pixels + params.lane_pixels;
  auto* const column_taps =
      reinterpret_cast<Chunk<std::uint8_t, lanes>*>(maxima + params.lane_pixels);
  const Share<T> x{params, params.x, rows.size.size() * columns.size.size()};
  pdl_wait_and_trigger();
#pragma unroll 2
  for (int i = threadIdx.x; i < x.count; i += block_threads) {
    Floats loaded;
#pragma unroll
    for (int lane = 0; lane < lanes; ++lane) {
      loaded.values[lane] = static_cast<float>(x.load(i, lane));
    }
    pixels[i] = loaded;
  }
  __syncthreads();
#pragma unroll 1
  for (int i = threadIdx.x; i < params.lane_planes * rows.size.size() * width; i += block_threads) {
    int row = i;
    const int column = columns.outputs.divmod(row);
    const LineMaxima found{columns, column, pixels + (row * columns.size.size()), 1};
    maxima[i] = found.best;
    column_taps[i] = narrowed<std::uint8_t>(found.taps);
  }
  __syncthreads();
  const Share<T> out{params, params.out, rows.outputs.size() * width};
  const Share<std::uint8_t> taps{params, params.taps, rows.outputs.size() * width};
#pragma unroll 1
  for (int i = threadIdx.x; i < out.count; i += block_threads) {
    int plane = i;
    const int column = columns.outputs.divmod(plane);
    const int row = rows.outputs.divmod(plane);
    const int top = (plane * rows.size.size() * width) + column;
    const LineMaxima found{rows, row, maxima + top, width};
#pragma unroll
    for (int lane = 0; lane < lanes; ++lane) {
      const int tap = found.taps[lane];
      const int along = column_taps[top + ((row - rows.before + tap) * width)].values[lane];
      out.store(i, lane, static_cast<T>(found.best.values[lane]));
      taps.store(i, lane, static_cast<std::uint8_t>((tap * columns.taps) + along));
    }
  }
}

/// Each pixel looks at every window that holds it, in row-major order.
template <class T>
__global__ void __launch_bounds__(block_threads)
    gather_planes(const __grid_constant__ UnitStrideGradientParams params) {
  const Axis& rows = params.rows;
  const Axis& columns = params.columns;
  const int width = columns.outputs.size();
  Floats* const addends = dynamic_shared<Floats>();
  auto* const marks = reinterpret_cast<std::uint32_t*>(addends + params.lane_pixels);
  const Share<T> dout{params, params.out, rows.outputs.size() * width};
  const Share<std::uint8_t> taps{params, params.taps, rows.outputs.size() * width};
  pdl_wait_and_trigger();
  int most = 0;
#pragma unroll 2
  for (int i = threadIdx.x; i < dout.count; i += block_threads) {
    Floats loaded;
    std::uint32_t bytes = 0;
#pragma unroll
    for (int lane = 0; lane < lanes; ++lane) {
      const int tap = taps.load(i, lane);
      loaded.values[lane] = static_cast<float>(dout.load(i, lane));
      bytes |= static_cast<std::uint32_t>(tap) << (8 * lane);
      most = max(most, tap);
    }
    addends[i] = loaded;
    marks[i] = bytes;
  }
  if (most >= rows.taps * columns.taps) params.fault.report(BadIndex::pool_taps);
  __syncthreads();
  const Share<T> dx{params, params.x, rows.size.size() * columns.size.size()};
#pragma unroll 1
  for (int i = threadIdx.x; i < dx.count; i += block_threads) {
    int plane = i;
    const int column = columns.size.divmod(plane) + columns.before;
    const int row = rows.size.divmod(plane) + rows.before;
    const int left = max(column - columns.taps + 1, 0);
    const int count = min(column + 1, width) - left;
    const int bottom = min(row + 1, rows.outputs.size());
    float sums[lanes] = {};
#pragma unroll 1
    for (int y = max(row - rows.taps + 1, 0); y < bottom; ++y) {
      int at = (((plane * rows.outputs.size()) + y) * width) + left;
      std::uint32_t own = (((row - y) * columns.taps) + column - left) * 0x01010101U;
#pragma unroll 1
      for (const int end = at + count; at < end; ++at, own -= 0x01010101U) {
        const Floats addend = addends[at];
        const std::uint32_t differences = marks[at] ^ own;
#pragma unroll
        for (int lane = 0; lane < lanes; ++lane) {
          if ((differences & (0xffU << (8 * lane))) == 0) sums[lane] += addend.values[lane];
        }
      }
    }
#pragma unroll
    for (int lane = 0; lane < lanes; ++lane) dx.store(i, lane, static_cast<T>(sums[lane]));
  }
}

/// `Arrays` of floats lie before the taps.
template <class Params, void (*Kernel)(Params), int Arrays>
Launcher<Params> launcher_of() {
  constexpr int pixel_bytes = (Arrays * sizeof(Floats)) + lanes;
  if (!allow_shared_memory(Kernel, unit_stride_most_pixels * pixel_bytes)) return nullptr;
  return [](const Params& params, const Target& target, cudaStream_t stream) {
    const int blocks = ((params.planes - 1) / (lanes * params.lane_planes)) + 1;
    return launch(Kernel, blocks, params.lane_pixels * pixel_bytes, target, stream, params);
  };
}

}  // namespace

Launcher<UnitStrideParams> unit_stride_launcher(DType dtype) {
  return with_real_type(dtype, [](auto element) -> Launcher<UnitStrideParams> {
    if constexpr (sizeof element == 8) {
      return nullptr;
    } else {
      return launcher_of<UnitStrideParams, pool_planes<decltype(element)>, 2>();
    }
  });
}

Launcher<UnitStrideGradientParams> unit_stride_gradient_launcher(DType dtype) {
  return with_real_type(dtype, [](auto element) -> Launcher<UnitStrideGradientParams> {
    if constexpr (sizeof element == 8) {
      return nullptr;
    } else {
      return launcher_of<UnitStrideGradientParams, gather_planes<decltype(element)>, 1>();
    }
  });
}

}  // namespace gemmet::detail::cuda::kernels

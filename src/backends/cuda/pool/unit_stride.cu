#include "backends/common/resampling.hpp"
#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/common/numbers.cuh"
#include "backends/cuda/common/shared_memory.cuh"
#include "backends/cuda/pool/unit_stride.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

using Axis = UnitStrideParams::Axis;

/// A block's elements of one operand.
struct Share {
  __device__ __forceinline__ Share(const UnitStrideParams& params, int plane_pixels)
      : first(std::int64_t{blockIdx.x} * params.block_planes * plane_pixels),
        count(static_cast<int>(min((params.planes * plane_pixels) - first,
                                   std::int64_t{params.block_planes * plane_pixels}))) {}

  /// Calls `use(i, load(i))` for each, with several loads in flight.
  template <class Load, class Use>
  __device__ __forceinline__ void load_each(const Load& load, const Use& use) const {
    constexpr int batch = 8;
#pragma unroll 1
    for (int start = threadIdx.x; start < count; start += batch * block_threads) {
      decltype(load(0)) loaded[batch];
#pragma unroll
      for (int i = 0; i < batch; ++i) loaded[i] = load(min(start + (i * block_threads), count - 1));
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        if (start + (i * block_threads) < count) use(start + (i * block_threads), loaded[i]);
      }
    }
  }

  std::int64_t first;
  int count;
};

/// The maximum of one output's window along an axis, in a line whose pixels are `step` apart. The
/// first NaN wins, or else the first of equals.
struct Maximum {
  __device__ __forceinline__ Maximum(const Axis& axis, int output, const float* line, int step) {
    const int start = output - axis.before;
    const int end = min(start + axis.taps.size(), axis.size.size());
    pixel = max(start, 0);
    value = line[pixel * step];
#pragma unroll 2
    for (int at = pixel + 1; at < end; ++at) {
      const float next = line[at * step];
      const bool wins = !(next <= value) && value == value;
      value = wins ? next : value;
      pixel = wins ? at : pixel;
    }
    tap = pixel - start;
  }

  float value;
  int pixel;
  int tap;
};

/// A maximum is separable: along the rows, and then down the columns of those results.
template <class T>
__global__ void __launch_bounds__(block_threads)
    pool_planes(const __grid_constant__ UnitStrideParams params) {
  const Axis& rows = params.rows;
  const Axis& columns = params.columns;
  const int width = columns.outputs.size();
  const Share inputs{params, rows.size.size() * columns.size.size()};
  float* const pixels = dynamic_shared<float>();
  float* const maxima = pixels + params.block_pixels;
  auto* const column_taps = reinterpret_cast<std::uint8_t*>(maxima + params.block_pixels);
  pdl_wait_and_trigger();
  const T* const x = static_cast<const T*>(params.x) + inputs.first;
  inputs.load_each([&](int i) { return x[i]; },
                   [&](int i, T value) { pixels[i] = static_cast<float>(value); });
  __syncthreads();
  const int count = Share{params, rows.size.size() * width}.count;
  for (int i = threadIdx.x; i < count; i += block_threads) {
    int row = i;
    const int column = columns.outputs.divmod(row);
    const Maximum found{columns, column, pixels + (row * columns.size.size()), 1};
    maxima[i] = found.value;
    column_taps[i] = static_cast<std::uint8_t>(found.tap);
  }
  __syncthreads();
  const Share outputs{params, rows.outputs.size() * width};
  T* const out = static_cast<T*>(params.out) + outputs.first;
  std::uint8_t* const taps = static_cast<std::uint8_t*>(params.taps) + outputs.first;
  for (int i = threadIdx.x; i < outputs.count; i += block_threads) {
    int plane = i;
    const int column = columns.outputs.divmod(plane);
    const int row = rows.outputs.divmod(plane);
    const int top = (plane * rows.size.size() * width) + column;
    const Maximum found{rows, row, maxima + top, width};
    out[i] = static_cast<T>(found.value);
    taps[i] = static_cast<std::uint8_t>((found.tap * columns.taps.size()) +
                                        column_taps[top + (found.pixel * width)]);
  }
}

constexpr int row_unit = 1 << 16;

/// One element of dout, and the block's row and column of dx that it goes to.
struct alignas(8) Addend {
  float value;
  int target;
};

template <class T>
__global__ void __launch_bounds__(block_threads)
    gather_planes(const __grid_constant__ UnitStrideGradientParams params) {
  struct Loaded {
    T value;
    int tap;
  };
  const Axis& rows = params.rows;
  const Axis& columns = params.columns;
  const int width = columns.outputs.size();
  const Share sources{params, rows.outputs.size() * width};
  Addend* const addends = dynamic_shared<Addend>();
  pdl_wait_and_trigger();
  const T* const dout = static_cast<const T*>(params.out) + sources.first;
  const std::uint8_t* const taps = static_cast<const std::uint8_t*>(params.taps) + sources.first;
  bool has_bad_tap = false;
  sources.load_each([&](int i) { return Loaded{dout[i], taps[i]}; },
                    [&](int i, Loaded loaded) {
                      int plane = i;
                      int tap = loaded.tap;
                      const int column =
                          columns.outputs.divmod(plane) + columns.taps.divmod(tap) - columns.before;
                      const int row = rows.outputs.divmod(plane) + tap - rows.before;
                      has_bad_tap |= tap >= rows.taps.size();
                      // A tap in the padding names a pixel that never looks at this window.
                      addends[i] = {static_cast<float>(loaded.value),
                                    (((plane * rows.size.size()) + row) * row_unit) + column};
                    });
  if (has_bad_tap) params.fault.report(BadIndex::pool_taps);
  __syncthreads();
  const Share targets{params, rows.size.size() * columns.size.size()};
  T* const dx = static_cast<T*>(params.x) + targets.first;
  for (int i = threadIdx.x; i < targets.count; i += block_threads) {
    int plane = i;
    const int column = columns.size.divmod(plane);
    const int own = (plane * row_unit) + column;
    const int row = rows.size.divmod(plane);
    const int left = max(column + columns.before - columns.taps.size() + 1, 0);
    const int count = min(column + columns.before + 1, width) - left;
    const int top = max(row + rows.before - rows.taps.size() + 1, 0);
    const int bottom = min(row + rows.before + 1, rows.outputs.size());
    const Addend* line = addends + (((plane * rows.outputs.size()) + top) * width) + left;
    float sum = 0;
#pragma unroll 1
    for (int y = top; y < bottom; ++y, line += width) {
#pragma unroll 1
      for (int start = 0; start < count; start += 3) {
#pragma unroll
        for (int x = 0; x < 3; ++x) {
          const Addend addend = line[start + x];
          // Those past the window, and the array's spare end, are read and dropped.
          if (start + x < count && addend.target == own) sum += addend.value;
        }
      }
    }
    dx[i] = static_cast<T>(sum);
  }
}

template <class Params, void (*Kernel)(Params)>
cudaError_t launch_planes(const Params& params, const Target& target, cudaStream_t stream) {
  return launch(Kernel, grid_for((params.planes + params.block_planes - 1) / params.block_planes),
                (params.block_pixels + 2) * unit_stride_pixel_bytes, target, stream, params);
}

}  // namespace

Launcher<UnitStrideParams> unit_stride_launcher(DType dtype) {
  return with_real_type(dtype, [](auto element) -> Launcher<UnitStrideParams> {
    if constexpr (sizeof element == 8) {
      return nullptr;
    } else {
      return launch_planes<UnitStrideParams, pool_planes<decltype(element)>>;
    }
  });
}

Launcher<UnitStrideGradientParams> unit_stride_gradient_launcher(DType dtype) {
  return with_real_type(dtype, [](auto element) -> Launcher<UnitStrideGradientParams> {
    if constexpr (sizeof element == 8) {
      return nullptr;
    } else {
      return launch_planes<UnitStrideGradientParams, gather_planes<decltype(element)>>;
    }
  });
}

}  // namespace gemmet::detail::cuda::kernels

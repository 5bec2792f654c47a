// Softmax's gradient on short rows with any strides. Part of a warp keeps a row in registers, so
// nothing is peeled or staged, which would take most of a small call's time.

#include "backends/cuda/norm/register_rows.hpp"
#include "backends/cuda/norm/rows.cuh"
#include "backends/cuda/row_gradient/softmax_rows.cuh"

namespace gemmet::detail::cuda::kernels {
namespace {

template <class T>
__global__ void __launch_bounds__(block_threads)
    short_rows(const __grid_constant__ SoftmaxGradientParams params) {
  const int lanes = 1 << params.row_threads_log;
  const int lane = threadIdx.x & (lanes - 1);
  const int columns = static_cast<int>(params.columns.count);
  const std::int64_t index = global_thread_index() >> params.row_threads_log;
  const bool exists = index < params.rows.count;
  const SoftmaxGradientOffsets& strides = params.columns.dims[0].strides;
  const SoftmaxGradientOffsets start = params.rows.offsets(exists ? index : 0);
  const SoftmaxGradientOffsets own = advanced(start, strides, lane);
  const SoftmaxGradientOffsets steps = advanced({}, strides, lanes);
  const auto locate = [&] { return start; };
  const auto for_each_slot = [&](const auto& use) {
#pragma unroll
    for (int slot = 0; slot < short_row_slots; ++slot) {
      if (slot * lanes >= columns) break;
      use(slot, lane + (slot * lanes));
    }
  };

  pdl_wait_and_trigger();
  SoftmaxGradientRow<T, int> row{params, start, exists};
  const T* out = input_at<T>(params, own, 0);
  const T* dout = input_at<T>(params, own, 1);
  T loaded[short_row_slots][2] = {};
  for_each_slot([&](int slot, int column) {
    if (column < row.length) {
      loaded[slot][0] = *out;
      loaded[slot][1] = *dout;
    }
    out += steps.x;
    dout += steps.dout;
  });
  row.load_scalars(locate, false, out, 0);

  DotSum<float> sum{};
  for_each_slot([&](int slot, int column) {
    const float values[2][1] = {{loaded[slot][0]}, {loaded[slot][1]}};
    row.add(sum, values, column, 1);
  });
  row.finish(locate, sum_lanes(sum, lanes), false);

  T* dx = static_cast<T*>(params.out) + own.out;
  for_each_slot([&](int slot, int column) {
    float values[2][1] = {{loaded[slot][0]}, {loaded[slot][1]}};
    row.to_gradients(values, column, 1);
    if (exists && column < columns) *dx = static_cast<T>(column < row.length ? values[0][0] : 0);
    dx += steps.out;
  });
}

}  // namespace

Launcher<SoftmaxGradientParams> short_gradient_launcher(DType dtype) {
  return with_real_type(dtype, [](auto element) -> Launcher<SoftmaxGradientParams> {
    using T = decltype(element);
    if constexpr (sizeof(T) < 8) return launch_by_rows<SoftmaxGradientParams, short_rows<T>>;
    return nullptr;
  });
}

}  // namespace gemmet::detail::cuda::kernels

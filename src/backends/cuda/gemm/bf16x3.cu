#include <cuda_bf16.h>

#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/gemm/bf16x3.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

using Part = Chunk<__nv_bfloat16, 8>;

/// It is finite and not 0 wherever `value` is, so the high parts alone give every infinity and NaN
/// that f32 would.
__device__ __forceinline__ __nv_bfloat16 high_part(float value) {
  const __nv_bfloat16 nearest = __float2bfloat16_rn(value);
  if (isinf(__bfloat162float(nearest))) return __float2bfloat16_rz(value);
  const bool vanishes = __bfloat162float(nearest) == 0 && value != 0;
  return __ushort_as_bfloat16(__bfloat16_as_ushort(nearest) + (vanishes ? 1 : 0));
}

__global__ void __launch_bounds__(block_threads)
    split_bf16x3(const __grid_constant__ Bf16x3Params params) {
  const std::int64_t plane = params.vectors.value * params.rows.value;
  pdl_wait_and_trigger();
  for (std::int64_t vector = global_thread_index(); vector < plane * params.batch;
       vector += grid_threads()) {
    std::int64_t matrix = vector;
    const std::int64_t column = 8 * params.vectors.divmod(matrix);
    const std::int64_t row = params.rows.divmod(matrix);
    const float* const first = static_cast<const float*>(params.x) +
                               (matrix * params.batch_stride) + (row * params.row_stride) +
                               (column * params.column_stride);
    Chunk<float, 8> given{};
    if (params.column_stride == 1 && column + 8 <= params.columns &&
        reinterpret_cast<std::uintptr_t>(first) % 16 == 0) {
      given = *reinterpret_cast<const Chunk<float, 8>*>(first);
    } else {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        if (column + i < params.columns) given.values[i] = first[i * params.column_stride];
      }
    }
    Part high;
    Part middle;
    Part low;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      high.values[i] = high_part(given.values[i]);
      const float rest = given.values[i] - __bfloat162float(high.values[i]);
      middle.values[i] = __float2bfloat16_rn(rest);
      low.values[i] = __float2bfloat16_rn(rest - __bfloat162float(middle.values[i]));
    }
    Part* const parts = static_cast<Part*>(params.out) + vector + (2 * matrix * plane);
    parts[0] = low;
    parts[plane] = high;
    parts[2 * plane] = middle;
  }
}

}  // namespace

Launcher<Bf16x3Params> bf16x3_launcher() {
  return [](const Bf16x3Params& params, const Target& target, cudaStream_t stream) {
    return launch(split_bf16x3,
                  grid_for_threads(params.vectors.value * params.rows.value * params.batch), 0,
                  target, stream, params);
  };
}

}  // namespace gemmet::detail::cuda::kernels

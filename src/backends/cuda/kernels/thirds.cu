#include <cuda_bf16.h>

#include "backends/cuda/kernels/chunks.cuh"
#include "backends/cuda/kernels/launch.cuh"
#include "backends/cuda/kernels/thirds.hpp"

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

__global__ void __launch_bounds__(block_threads) thirds(const __grid_constant__ Thirds work) {
  const std::int64_t plane = work.vectors.value * work.lines.value;
  wait_for_earlier_kernels();
  for (std::int64_t vector = first_of_grid(); vector < plane * work.matrices;
       vector += grid_threads()) {
    std::int64_t matrix = vector;
    const std::int64_t along = 8 * work.vectors.take(matrix);
    const std::int64_t line = work.lines.take(matrix);
    const float* const first = static_cast<const float*>(work.formula.data.a) +
                               (matrix * work.matrix_stride) + (line * work.line_stride) +
                               (along * work.element_stride);
    Chunk<float, 8> given{};
    if (work.element_stride == 1 && along + 8 <= work.length &&
        reinterpret_cast<std::uintptr_t>(first) % 16 == 0) {
      given = *reinterpret_cast<const Chunk<float, 8>*>(first);
    } else {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        if (along + i < work.length) given.values[i] = first[i * work.element_stride];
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
    Part* const parts = static_cast<Part*>(work.formula.data.out) + vector + (2 * matrix * plane);
    parts[0] = low;
    parts[plane] = high;
    parts[2 * plane] = middle;
  }
}

}  // namespace

Launcher<Thirds> thirds_launcher() {
  return [](const Thirds& work, const Target& target, cudaStream_t stream) {
    return launch(thirds, grid_for_threads(work.vectors.value * work.lines.value * work.matrices),
                  0, target, stream, work);
  };
}

}  // namespace gemmet::detail::cuda::kernels

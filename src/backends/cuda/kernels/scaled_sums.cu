#include "backends/cuda/kernels/any_real.cuh"
#include "backends/cuda/kernels/float8.cuh"
#include "backends/cuda/kernels/launch.cuh"
#include "backends/cuda/kernels/scaled_sums.hpp"
#include "core/conversion.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

template <class Sum, class Widen>
__device__ __forceinline__ Sum sum_of(const ScaledSums& work, const Offsets& at, Widen widen) {
  const auto* const a = static_cast<const std::int8_t*>(work.formula.data.a) + at.a;
  const auto* const b = static_cast<const std::int8_t*>(work.formula.data.b) + at.b;
  Sum sum = 0;
  for (std::int64_t term = 0; term < work.depth; ++term) {
    sum += widen(a[term * work.a_depth_stride], work.dtypes.a) *
           widen(b[term * work.b_depth_stride], work.dtypes.b);
  }
  return sum;
}

__global__ void __launch_bounds__(block_threads)
    scaled_sums(const __grid_constant__ ScaledSums work) {
  const Formula& formula = work.formula;
  wait_for_earlier_kernels();
  for (std::int64_t output = first_of_grid(); output < work.outputs.count;
       output += grid_threads()) {
    const Offsets at = work.outputs.offsets(output);
    float sum = 0;
    if (is_float8(work.dtypes.a)) {
      sum = sum_of<float>(work, at, float_of_float8);
    } else if (!work.is_integer) {
      sum = static_cast<const float*>(formula.data.a)[at.a];
    } else {
      std::int64_t exact = 0;
      if (work.dtypes.a != DType::i8) {
        for (std::int64_t piece = 0; piece < work.depth; ++piece) {
          const std::int32_t bits = static_cast<const std::int32_t*>(
              formula.data.a)[at.a + (piece * work.a_depth_stride)];
          exact += work.dtypes.a == DType::i32 ? bits : __float2int_rn(__int_as_float(bits));
        }
      } else {
        exact = sum_of<std::int64_t>(work, at, [](int value, DType) { return value; });
      }
      if (work.dtypes.out == DType::i32) {
        static_cast<std::int32_t*>(formula.data.out)[at.out] = converted<std::int32_t>(exact);
        continue;
      }
      sum = static_cast<float>(exact);
    }
    finish_sum(formula, at, work.dtypes.out, sum);
  }
}

}  // namespace

Launcher<ScaledSums> scaled_sums_launcher() {
  return [](const ScaledSums& work, const Target& target, cudaStream_t stream) {
    return launch(scaled_sums, grid_for_threads(work.outputs.count), 0, target, stream, work);
  };
}

}  // namespace gemmet::detail::cuda::kernels

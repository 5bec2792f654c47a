#include "backends/cuda/common/any_real.cuh"
#include "backends/cuda/common/float8.cuh"
#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/gemm/scaled_sums.hpp"
#include "core/conversion.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

using Offsets = ScaledSumsParams::Offsets;

template <class Sum, class Widen>
__device__ __forceinline__ Sum dot(const ScaledSumsParams& params, const Offsets& at, Widen widen) {
  const auto* const a = static_cast<const std::int8_t*>(params.a) + at.a;
  const auto* const b = static_cast<const std::int8_t*>(params.b) + at.b;
  Sum sum = 0;
  for (std::int64_t i = 0; i < params.k; ++i) {
    sum += widen(a[i * params.a_k_stride], params.a_dtype) *
           widen(b[i * params.b_k_stride], params.b_dtype);
  }
  return sum;
}

// Five blocks an SM hold it to 48 registers, which it fits with no spill.
__global__ void __launch_bounds__(block_threads, 5)
    scaled_sums(const __grid_constant__ ScaledSumsParams params) {
  const Epilogue& epilogue = params.epilogue;
  pdl_wait_and_trigger();
  for (std::int64_t output = global_thread_index(); output < params.outputs.count;
       output += grid_threads()) {
    const Offsets at = params.outputs.offsets(output);
    float sum = 0;
    if (is_float8(params.a_dtype)) {
      sum = dot<float>(params, at, float_of_float8);
    } else if (!params.is_integer) {
      sum = static_cast<const float*>(params.a)[at.a];
    } else {
      std::int64_t exact = 0;
      if (params.a_dtype != DType::i8) {
        for (std::int64_t split = 0; split < params.k; ++split) {
          const std::int32_t bits =
              static_cast<const std::int32_t*>(params.a)[at.a + (split * params.a_k_stride)];
          exact += params.a_dtype == DType::i32 ? bits : __float2int_rn(__int_as_float(bits));
        }
      } else {
        exact = dot<std::int64_t>(params, at, [](int value, DType) { return value; });
      }
      if (params.out_dtype == DType::i32) {
        static_cast<std::int32_t*>(epilogue.data.out)[at.out] = converted<std::int32_t>(exact);
        continue;
      }
      sum = static_cast<float>(exact);
    }
    if (params.a_scale != nullptr) sum *= params.a_scale[at.a_scale];
    if (params.b_scale != nullptr) sum *= params.b_scale[at.b_scale];
    store_with_epilogue(epilogue, at, params.out_dtype, sum);
  }
}

}  // namespace

Launcher<ScaledSumsParams> scaled_sums_launcher() {
  return [](const ScaledSumsParams& params, const Target& target, cudaStream_t stream) {
    return launch(scaled_sums, grid_for_threads(params.outputs.count), 0, target, stream, params);
  };
}

}  // namespace gemmet::detail::cuda::kernels

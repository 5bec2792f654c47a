#pragma once

#include <cstdint>

#include "backends/cuda/common/epilogue.hpp"
#include "backends/cuda/common/nest.hpp"
#include "backends/cuda/common/target.hpp"

namespace gemmet::detail::cuda::kernels {

/// One thread an output, which it sums, scales and passes through the epilogue.
///
/// If a is FP8 or i8, this is a naive GEMM. If it is f32 or i32, it holds the accumulators of
/// earlier GEMMs, and there is no b. An i8 problem's then come in `k` split-K partials.
struct ScaledSumsParams {
  struct Offsets {
    std::int64_t a = 0;
    std::int64_t b = 0;
    std::int64_t a_scale = 0;
    std::int64_t b_scale = 0;
    std::int64_t bias = 0;
    std::int64_t residual = 0;
    std::int64_t out = 0;
  };

  const void* a = nullptr;
  const void* b = nullptr;
  /// Null if absent.
  const float* a_scale = nullptr;
  const float* b_scale = nullptr;
  Epilogue epilogue;
  DType a_dtype = DType::f32;
  DType b_dtype = DType::f32;
  DType out_dtype = DType::f32;
  /// Whether the problem's inputs are i8.
  bool is_integer = false;
  Nest<Offsets> outputs;
  std::int64_t k = 0;
  std::int64_t a_k_stride = 0;
  std::int64_t b_k_stride = 0;
};

Launcher<ScaledSumsParams> scaled_sums_launcher();

}  // namespace gemmet::detail::cuda::kernels

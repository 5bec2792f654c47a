#pragma once

#include <cstdint>

#include "backends/cuda/common/epilogue.hpp"
#include "backends/cuda/common/nest.hpp"
#include "backends/cuda/common/target.hpp"

namespace gemmet::detail::cuda::kernels {

/// A GEMM or a convolution: the host's LoopNest, with the output loops innermost first.
struct NaiveParams {
  struct Offsets {
    std::int64_t a = 0;
    std::int64_t b = 0;
    std::int64_t bias = 0;
    std::int64_t residual = 0;
    std::int64_t out = 0;
  };

  struct OutputLoop {
    Divisor size;
    Offsets strides;
    /// The window axis that this loop moves, if any.
    int axis = -1;
  };

  struct WindowLoop {
    std::int64_t taps;
    std::int64_t image_size;
    std::int64_t stride;
    std::int64_t dilation;
    std::int64_t before;
    std::int64_t a_stride;
    std::int64_t b_stride;
    Divisor upsampling;
  };

  const void* a = nullptr;
  const void* b = nullptr;
  Epilogue epilogue;
  OutputLoop loops[8];
  int rank = 0;
  bool conjugate_a = false;
  bool conjugate_b = false;
  std::int64_t outputs = 0;
  WindowLoop axes[3]{};
  /// A GEMM's k, or a convolution's channels in a group.
  std::int64_t k = 0;
  std::int64_t a_k_stride = 0;
  std::int64_t b_k_stride = 0;
};

Launcher<NaiveParams> naive_launcher(DType input, DType out);

}  // namespace gemmet::detail::cuda::kernels

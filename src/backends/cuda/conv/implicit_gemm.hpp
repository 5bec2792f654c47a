#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <gemmet/dtype.hpp>

#include "backends/cuda/common/divisor.hpp"
#include "backends/cuda/common/target.hpp"

namespace gemmet::detail::cuda::kernels {

/// The pixels of one row that an MMA takes as its m. A tile's width is a multiple of it.
inline constexpr int implicit_gemm_segment = 16;

/// Every card from Ampere on allows a block this much shared memory.
inline constexpr int implicit_gemm_most_shared_bytes = 96 * 1024;

/// The channels, the rows or the columns, as a dimension of the patch and of the window.
struct ImplicitGemmDim {
  Divisor patch_size;
  Divisor window_size;
  int image_size = 0;
  int x_stride = 0;
  int w_stride = 0;
  /// The distance in the patch from one tap to the next.
  int tap_step = 0;
};

/// The rows or the columns of out.
struct ImplicitGemmAxis {
  Divisor tiles;
  int tile_size = 0;
  int out_size = 0;
  int stride = 0;
  int before = 0;
  int out_stride = 0;
  /// The distance in the patch from one output's window to the next.
  int pixel_step = 0;
};

/// out = clamp(x conv w + bias, floor, ceiling). Every offset fits 32 bits.
struct ImplicitGemmParams {
  const void* x = nullptr;
  const void* w = nullptr;
  const void* bias = nullptr;
  void* out = nullptr;
  /// Outermost first: the channels are last or first.
  ImplicitGemmDim dims[3];
  bool channels_last = false;
  ImplicitGemmAxis rows;
  ImplicitGemmAxis columns;
  int tiles = 0;
  int patch_elements = 0;
  /// The GEMM's k: a filter's elements, over all its channels.
  int taps = 0;
  int filters = 0;
  int x_image_stride = 0;
  int w_filter_stride = 0;
  int bias_stride = 0;
  int out_image_stride = 0;
  int out_filter_stride = 0;
  float floor = 0;
  float ceiling = 0;
};

/// A block holds its filters and biases, each tap's offsets in w and in the patch, and the patch.
constexpr std::int64_t implicit_gemm_shared_bytes(std::int64_t taps, std::int64_t filters,
                                                  std::int64_t patch_elements) {
  const std::int64_t padded_taps = (taps + 15) / 16 * 16;
  return (padded_taps * ((2 * filters) + 8)) + (4 * filters) + (2 * patch_elements);
}

struct ImplicitGemmLaunch {
  void (*kernel)(ImplicitGemmParams) = nullptr;
  dim3 grid;
  std::size_t shared_bytes = 0;
};

/// A tile has 128 or 256 pixels, and `block_filters` is 32 or 64.
cudaError_t configure_implicit_gemm(const ImplicitGemmParams& params, DType dtype,
                                    int block_filters, const Target& target,
                                    ImplicitGemmLaunch& launch);
cudaError_t launch_implicit_gemm(const ImplicitGemmParams& params,
                                 const ImplicitGemmLaunch& configured, const Target& target,
                                 cudaStream_t stream);

}  // namespace gemmet::detail::cuda::kernels

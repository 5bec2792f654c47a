#pragma once

#include "backends/cuda/common/divisor.hpp"
#include "backends/cuda/common/epilogue.hpp"
#include "backends/cuda/common/target.hpp"
#include "backends/cuda/conv/axis.hpp"

namespace gemmet::detail::cuda::kernels {

/// A thread has this many outputs, one below the other.
inline constexpr int direct_rows = 8;

/// A 2-D convolution of 16-bit inputs with any strides. Every offset fits 32 bits.
struct DirectParams {
  const void* x = nullptr;
  const void* w = nullptr;
  Epilogue epilogue;
  /// For w, these step over a filter's channels and over the filters.
  ConvStrides channel_strides;
  ConvStrides image_strides;
  ConvAxis rows;
  ConvAxis columns;
  int group_channels = 0;
  Divisor group_filters;
  /// The sizes that a thread's linear index is decomposed by. A run is `direct_rows` rows.
  Divisor filters;
  Divisor runs;
  Divisor out_columns;
  int threads = 0;
  /// Whether neighbouring threads take neighbouring filters, rather than columns.
  bool filters_are_inner = false;
  /// Whether out, bias and residual are f32.
  bool has_wide_out = false;
};

Launcher<DirectParams> direct_conv_launcher(DType dtype, const ConvAxis& rows);

}  // namespace gemmet::detail::cuda::kernels

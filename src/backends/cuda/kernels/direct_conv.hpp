#pragma once

#include "backends/cuda/kernels/conv_axis.hpp"
#include "backends/cuda/kernels/divisor.hpp"
#include "backends/cuda/kernels/target.hpp"

namespace gemmet::detail::cuda::kernels {

/// A thread has this many outputs, one below the other.
inline constexpr int direct_rows = 8;

/// A 2-D convolution of 16-bit inputs with any strides. Every offset fits 32 bits.
struct DirectConv {
  Formula formula;
  /// For b, these step over a filter's channels and over the filters.
  Each<int> channel_strides;
  Each<int> image_strides;
  ConvAxis rows;
  ConvAxis columns;
  int group_channels = 0;
  Divisor group_filters;
  /// What a thread's number is cut into.
  Divisor filters;
  Divisor runs;
  Divisor out_columns;
  int threads = 0;
  /// Whether neighbouring threads take neighbouring filters, rather than columns.
  bool filters_are_inner = false;
  bool has_wide_out = false;
};

Launcher<DirectConv> direct_conv_launcher(DType dtype, const ConvAxis& rows);

}  // namespace gemmet::detail::cuda::kernels

#pragma once

// A warp's part of a convolution or a data gradient. Operand A is a strip of x by two units,
// and B is their weights, block-diagonal and held in registers. A row of x is added to the
// accumulators of every row of y that it meets, and the last of those is then complete.

#include "backends/cuda/conv/mosaic/stream.cuh"

namespace gemmet::detail::cuda::kernels::mosaic {

__device__ __forceinline__ float bias_of(const ConvParams& params, int filter) {
  if (params.bias == nullptr || filter >= params.y.channels) return 0;
  return element_at(params.bias, filter * params.bias_stride, params.dtype);
}

/// One of the layer's filters.
struct Filter {
  __device__ __forceinline__ Filter(const ConvParams& params, int index) {
    const int own = params.group_filters.divmod(index);
    channel = index * params.group_channels;
    offset =
        params.w_strides.first + (index * params.w_strides.group) + (own * params.w_strides.filter);
  }

  __device__ __forceinline__ int offset_at(const ConvParams& params, int own_channel, int row,
                                           int column) const {
    return offset + (own_channel * params.w_strides.channel) + (row * params.w_strides.row) +
           (column * params.w_strides.column);
  }

  /// Its group's first, in x.
  int channel;
  int offset;
};

/// One output by a plain loop, which stops at the first NaN.
__device__ __forceinline__ float output_at(const ConvParams& params, int index, int row,
                                           int column) {
  const Filter filter(params, index);
  float sum = bias_of(params, index);
#pragma unroll 1
  for (int tap = 0; tap < params.row_taps * params.column_taps; ++tap) {
    const int row_tap = tap / params.column_taps;
    const int column_tap = tap % params.column_taps;
    const int x_row = offset_of(params.x.rows, (row * params.row_stride) + row_tap);
    const int x_column = offset_of(params.x.columns, column_under(params, column, column_tap));
    if (x_row == nowhere || x_column == nowhere) continue;
#pragma unroll 1
    for (int c = 0; c < params.group_channels; ++c) {
      const int at = x_row + x_column + ((filter.channel + c) * params.x.channel_stride);
      sum += element_at(params.x.data, at, params.dtype) *
             element_at(params.w, filter.offset_at(params, c, row_tap, column_tap), params.dtype);
      if (isnan(sum)) return sum;
    }
  }
  return sum;
}

/// Computes each of the block's outputs that is NaN again.
inline __device__ __noinline__ void redo(const ConvParams& params) {
  const Band band(params, blockIdx.x);
  const Image& y = params.y;
#pragma unroll 1
  for (int index = threadIdx.x; index < y.slots * width_of(y); index += blockDim.x) {
    const Slot slot(y, index / width_of(y));
    const int filter = band.channel_of(y, slot.own_octet, index);
    const int column = offset_of(y.columns, band.column + slot.column);
    if (filter >= y.channels || column == nowhere) continue;
#pragma unroll 1
    for (int row = band.row; row < band.end; ++row) {
      const int offset = offset_of(y.rows, row);
      if (offset == nowhere) continue;
      const int at = offset + column + (filter * y.channel_stride);
      if (!isnan(element_at(y.data, at, params.dtype))) continue;
      store_real(y.data, at, params.dtype,
                 output_at(params, filter, row, band.column + slot.column));
    }
  }
}

/// A thread's fragments of B: one filter's weights for two channels of each unit.
template <int Rows, int Units>
__device__ __forceinline__ void load_weights(std::uint32_t (&weights)[Rows][Units],
                                             const ConvParams& params, const Band& band, int bundle,
                                             int job) {
  const int x_element = 2 * (threadIdx.x % 4);
  const int y_element = threadIdx.x % 32 / 4;
  const int index = band.channel_of(params.y, job, y_element);
  const Filter filter(params, index);
  const int channel = band.channel_of(params.x, bundle * params.x.bundle_octets.size(), x_element);
  const auto* const w = static_cast<const std::uint16_t*>(params.w);
#pragma unroll
  for (int u = 0; u < Units; ++u) {
    const Unit unit(params, u);
    const int own = channel + (unit.own_octet * width_of(params.x)) - filter.channel;
    const int column = unit.tap_between(params, x_element, y_element);
    const bool has_column = index < params.y.channels && column >= 0 && column < params.column_taps;
    const unsigned channels = has_column ? params.group_channels : 0;
    const std::uint16_t* const first = advanced(w, filter.offset_at(params, own, 0, column));
#pragma unroll
    for (int r = 0; r < Rows; ++r) {
      const int tap = (r * params.row_stride) + unit.phase;
      const std::uint16_t* const low = advanced(first, params.w_strides.row, tap);
      const bool exists = tap < params.row_taps;
      weights[r][u] = __byte_perm(
          exists && own + 0U < channels ? __ldg(low) : 0,
          exists && own + 1U < channels ? __ldg(advanced(low, params.w_strides.channel)) : 0,
          0x5410);
    }
  }
}

/// Adds the row of x at the shared address `row`. `sums[r]` is the row of y that lies r rows back.
template <class T, int Rows, int Units>
__device__ __forceinline__ void add_row(float (&sums)[Rows][4], float2 bias,
                                        const std::uint32_t (&weights)[Rows][Units],
                                        const int (&offsets)[(Units + 1) / 2], unsigned row) {
#pragma unroll
  for (int r = Rows - 1; r > 0; --r) memcpy(sums[r], sums[r - 1], sizeof sums[r]);
  sums[0][0] = sums[0][2] = bias.x;
  sums[0][1] = sums[0][3] = bias.y;
#pragma unroll
  for (int u = 0; u + 1 < Units; u += 2) {
    std::uint32_t a[4];
    ldmatrix(a, row + offsets[u / 2]);
#pragma unroll
    for (int r = Rows - 1; r >= 0; --r) mma<T>(sums[r], a, {weights[r][u], weights[r][u + 1]});
  }
  if constexpr (Units % 2 == 1) {
    std::uint32_t a[2];
    ldmatrix(a, row + offsets[Units / 2]);
#pragma unroll
    for (int r = Rows - 1; r >= 0; --r) mma<T>(sums[r], a, {weights[r][Units - 1]});
  }
}

template <class T>
__device__ __forceinline__ void store_pair(char* shared, float low, float high) {
  if constexpr (std::is_same_v<T, __half>) {
    *reinterpret_cast<__half2*>(shared) = __floats2half2_rn(low, high);
  } else {
    *reinterpret_cast<__nv_bfloat162*>(shared) = __floats2bfloat162_rn(low, high);
  }
}

/// Results leave through two stages of their own, a step late.
template <class T, int Units, int Rows, bool IsPaired>
class ConvWarp {
 public:
  __device__ __forceinline__ ConvWarp(const ConvParams& params, const Band& band, int warp)
      : params_(params), band_(band), y_(mover_of_y<IsPaired>(params, band, warp, Rows - 1)) {
    const int lane = threadIdx.x % 32;
    job_ = bundle_ = params.jobs.divmod(warp);
    params.y.bundle_octets.divmod(bundle_);
    const int place = warp * strip_places;
#pragma unroll
    for (int u = 0; u < Units; u += 2) {
      offsets_[u / 2] = unit_offset(params, bundle_, u + (lane / 16), place + (lane % 16));
    }
    staged_ =
        shared_offset(params.y, (place + (lane / 4)) << params.y.pairing, job_) + (4 * (lane % 4));
  }

  /// A step of `run_pipeline`. The weights are loaded while the first rows are in flight.
  __device__ __forceinline__ void use(const RowMover<IsPaired>& x, int number, int stage) {
    if (__builtin_expect(number == -1, 0)) {
      load_weights(weights_, params_, band_, bundle_, job_);
      const int filter = band_.channel_of(params_.y, job_, 2 * (threadIdx.x % 4));
      bias_ = {bias_of(params_, filter), bias_of(params_, filter + 1)};
    }
    if (number < 0) return;
    if (number > 0) store(number - 1);
    // The swizzle repeats after 8 places.
    const int half_strip_bytes = 8 * 16 * params_.y.octets.size();
#pragma unroll
    for (int i = 0; i < stage_rows; ++i) {
      add_row<T>(sums_, bias_, weights_, offsets_,
                 shared_address(x.shared_row(((stage * stage_rows) + i) * params_.row_stride)));
      const float(&done)[4] = sums_[Rows - 1];
      witness_ = fmaf(done[0], done[1], fmaf(done[2], done[3], witness_));
      char* const out = y_.shared_row(((number & 1) * stage_rows) + i) + staged_;
      store_pair<T>(out, done[0], done[1]);
      store_pair<T>(out + half_strip_bytes, done[2], done[3]);
    }
  }

  /// For the whole block, after `count` steps.
  __device__ __forceinline__ void finish(int count) {
    const bool has_nan = __syncthreads_or(isnan(witness_));
    store(count - 1);
    if (!has_nan) return;
    __syncthreads();
    redo(params_);
  }

 private:
  __device__ __forceinline__ void store(int number) {
    y_.store(number * stage_rows, (number & 1) * stage_rows);
  }

  const ConvParams& params_;
  const Band& band_;
  RowMover<IsPaired> y_;
  int job_;
  int bundle_;
  int offsets_[(Units + 1) / 2];
  int staged_;
  std::uint32_t weights_[Rows][Units];
  float2 bias_{};
  float sums_[Rows][4] = {};
  /// NaN if any result is, at one FMA for two of them. A false alarm costs only time.
  float witness_ = 0;
};

}  // namespace gemmet::detail::cuda::kernels::mosaic

#include "backends/common/resampling.hpp"
#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/pool/halving.hpp"
#include "backends/cuda/pool/maxima.cuh"

namespace gemmet::detail::cuda::kernels {
namespace {

/// The windows that start or are centred in one vector of x.
constexpr int windows = 4;

struct Piece {
  __device__ __forceinline__ explicit Piece(const HalvingParams& params)
      : plane(static_cast<int>(global_thread_index())) {
    vector = params.vectors.divmod(plane);
    row = params.rows.divmod(plane);
  }
  /// In vectors of x, or in as many windows.
  __device__ __forceinline__ std::int64_t offset(const HalvingParams& params, int height,
                                                 int y) const {
    return (((std::int64_t{plane} * height) + y) * params.vectors.size()) + vector;
  }
  /// Whether a window of 3 overlaps the vector on that side.
  __device__ __forceinline__ bool has_neighbour(const HalvingParams& params, bool is_left) const {
    return params.column_taps == 3 && vector != (is_left ? 0 : params.vectors.size() - 1);
  }
  int plane;
  int vector;
  int row;
};

template <class T>
__global__ void __launch_bounds__(block_threads)
    halve_rows(const __grid_constant__ HalvingParams params) {
  if (global_thread_index() >= params.threads) return;
  const Piece piece{params};
  const bool is_padded = params.has_left_padding;
  const bool has_neighbour = piece.has_neighbour(params, is_padded);
  const int start = (piece.row * params.row_stride.size()) - params.top_padding;
  const int first = max(start, 0);
  const int end = min(start + params.row_taps, params.height);
  Maxima<T, 2> maxima{(first - start) * params.column_taps};
  const std::uint16_t lowest = maxima.values[0];
  if (is_padded && !has_neighbour) ++maxima.taps[0];
  pdl_wait_and_trigger();
  constexpr int tall = 3;
#pragma unroll 1
  for (int top = first; top < end; top += tall) {
    uint4 vectors[tall] = {};
    std::uint16_t neighbours[tall];
#pragma unroll
    for (int y = 0; y < tall; ++y) {
      const uint4* const own =
          static_cast<const uint4*>(params.x) + piece.offset(params, params.height, top + y);
      neighbours[y] = lowest;
      if (top + y >= end) continue;
      vectors[y] = __ldg(own);
      if (has_neighbour) {
        neighbours[y] =
            __ldg(reinterpret_cast<const std::uint16_t*>(own) + (is_padded ? -1 : 2 * windows));
      }
    }
#pragma unroll
    for (int y = 0; y < tall; ++y) {
      if (top + y >= end) continue;
      const uint4 words = vectors[y];
      const uint2 even{__byte_perm(words.x, words.y, 0x5410),
                       __byte_perm(words.z, words.w, 0x5410)};
      const uint2 odd{__byte_perm(words.x, words.y, 0x7632), __byte_perm(words.z, words.w, 0x7632)};
      int tap = (top + y - start) * params.column_taps;
      if (is_padded) {
        maxima.add(as_chunk<T>(uint2{__byte_perm(neighbours[y], odd.x, 0x5410),
                                     __byte_perm(odd.x, odd.y, 0x5432)}),
                   tap++);
      }
      maxima.add(as_chunk<T>(even), tap);
      maxima.add(as_chunk<T>(odd), tap + 1);
      if (!is_padded && params.column_taps == 3) {
        maxima.add(as_chunk<T>(uint2{__byte_perm(even.x, even.y, 0x5432),
                                     __byte_perm(even.y, neighbours[y], 0x5432)}),
                   tap + 2);
      }
    }
  }
  const std::int64_t at = piece.offset(params, params.out_height, piece.row);
  static_cast<uint2*>(params.out)[at] = {maxima.values[0], maxima.values[1]};
  static_cast<std::uint32_t*>(params.taps)[at] =
      __byte_perm(maxima.taps[0], maxima.taps[1], 0x6420);
}

/// A row of windows, and the one beside them that overlaps their vector. An absent one adds 0.
struct WindowRow {
  uint2 values{};
  std::uint32_t taps = 0;
  std::uint16_t neighbour = 0;
  std::uint8_t neighbours_tap = 0;
};

/// `first_tap` is that of the windows' row which the sums are of.
template <class T, bool IsPadded>
__device__ __forceinline__ void add_row(float (&sums)[2 * windows], const WindowRow& row,
                                        int first_tap, int column_taps) {
  const Chunk<T, windows> values = as_chunk<T>(row.values);
#pragma unroll
  for (int window = 0; window < windows; ++window) {
    const int column = static_cast<int>((row.taps >> (8 * window)) & 0xffU) - first_tap;
#pragma unroll
    for (int tap = 0; tap < 3; ++tap) {
      const int at = (2 * window) + tap - (IsPadded ? 1 : 0);
      if (at >= 0 && at < 2 * windows && (IsPadded || tap < column_taps) && column == tap) {
        sums[at] += static_cast<float>(values.values[window]);
      }
    }
  }
  if (row.neighbours_tap == first_tap + (IsPadded ? 0 : 2)) {
    sums[IsPadded ? (2 * windows) - 1 : 0] +=
        static_cast<float>(as_chunk<T>(row.neighbour).values[0]);
  }
}

template <class T, bool IsPadded>
__global__ void __launch_bounds__(block_threads)
    double_rows(const __grid_constant__ HalvingGradientParams params) {
  if (global_thread_index() >= params.threads) return;
  const Piece piece{params};
  const bool has_neighbour = piece.has_neighbour(params, !IsPadded);
  const int stride = params.row_stride.size();
  const int position = (2 * piece.row) + params.top_padding;
  int first = max(position - params.row_taps + stride, 0);
  int last = position + 1;
  params.row_stride.divmod(first);
  params.row_stride.divmod(last);
  last = min(last, params.out_height - 1);
  float sums[2][2 * windows] = {};
  std::uint32_t most = 0;
  pdl_wait_and_trigger();
#pragma unroll 1
  for (int top = first; top <= last; top += 2) {
    WindowRow rows[2];
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      if (top + h > last) continue;
      const std::int64_t at = piece.offset(params, params.out_height, top + h);
      rows[h].values = __ldg(static_cast<const uint2*>(params.out) + at);
      rows[h].taps = __ldg(static_cast<const std::uint32_t*>(params.taps) + at);
      if (!has_neighbour) continue;
      const std::int64_t beside = (at * windows) + (IsPadded ? windows : -1);
      rows[h].neighbour = __ldg(static_cast<const std::uint16_t*>(params.out) + beside);
      rows[h].neighbours_tap = __ldg(static_cast<const std::uint8_t*>(params.taps) + beside);
    }
#pragma unroll
    for (int h = 0; h < 2; ++h) {
#pragma unroll
      for (int window = 0; window < windows; ++window) {
        most = max(most, (rows[h].taps >> (8 * window)) & 0xffU);
      }
#pragma unroll
      for (int y = 0; y < 2; ++y) {
        const int tap = position + y - ((top + h) * stride);
        if (tap < 0 || tap >= params.row_taps) continue;
        add_row<T, IsPadded>(sums[y], rows[h], tap * params.column_taps, params.column_taps);
      }
    }
  }
#pragma unroll
  for (int y = 0; y < 2; ++y) {
    if ((2 * piece.row) + y >= params.height) break;
    static_cast<Chunk<T, 2 * windows>*>(
        params.x)[piece.offset(params, params.height, (2 * piece.row) + y)] = narrowed<T>(sums[y]);
  }
  if (most >= params.row_taps * params.column_taps) params.fault.report(BadIndex::pool_taps);
}

template <class T>
cudaError_t launch_halving(const HalvingParams& params, const Target& target, cudaStream_t stream) {
  return launch(halve_rows<T>, grid_for_threads(params.threads), 0, target, stream, params);
}

template <class T>
cudaError_t launch_doubling(const HalvingGradientParams& params, const Target& target,
                            cudaStream_t stream) {
  return launch(params.has_left_padding ? double_rows<T, true> : double_rows<T, false>,
                grid_for_threads(params.threads), 0, target, stream, params);
}

}  // namespace

Launcher<HalvingParams> halving_launcher(DType dtype) {
  return dtype == DType::f16 ? launch_halving<__half> : launch_halving<__nv_bfloat16>;
}

Launcher<HalvingGradientParams> halving_gradient_launcher(DType dtype) {
  return dtype == DType::f16 ? launch_doubling<__half> : launch_doubling<__nv_bfloat16>;
}

}  // namespace gemmet::detail::cuda::kernels

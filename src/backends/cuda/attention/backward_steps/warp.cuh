#pragma once

#include "backends/common/attention_loops.hpp"
#include "backends/cuda/common/any_real.cuh"
#include "backends/cuda/common/indices.hpp"

namespace gemmet::detail::cuda::kernels {

/// The Team of attention_loops::Loops.
template <int LaneColumns>
struct LoopsWarp {
  using Array = attention_loops::Array;

  static constexpr int lanes = 32;
  static constexpr int lane_columns = LaneColumns;

  __device__ static int lane() { return threadIdx.x % lanes; }
  __device__ static double sum(double value) {
    for (int distance = lanes / 2; distance > 0; distance /= 2) {
      value += __shfl_xor_sync(~0U, value, distance);
    }
    return value;
  }
  __device__ static double load(const Array& array, std::int64_t at) {
    if (array.dtype == DType::f64) return static_cast<const double*>(array.data)[at];
    return real_of(load_bits(array.data, at, array.dtype), array.dtype);
  }
  __device__ static void store(const Array& array, std::int64_t at, double value) {
    if (array.dtype == DType::f64) {
      static_cast<double*>(array.data)[at] = value;
    } else {
      store_real(array.data, at, array.dtype, static_cast<float>(value));
    }
  }
  /// Adds `term(element)` to the lanes' sums for those of the columns that are aligned vectors of
  /// bf16, and returns where the rest begin. Element by element, a warp would wait for each load.
  template <class Term>
  __device__ static std::int64_t add_vectors(const Array& array, std::int64_t first,
                                             std::int64_t rows, attention_loops::Range columns,
                                             const Term& term, double& sum) {
    const auto* const begin = static_cast<const std::uint16_t*>(array.data) + first + columns.begin;
    const std::int64_t vectors = (columns.end - columns.begin) / 8;
    if (array.dtype != DType::bf16 || array.strides[3] != 1 || vectors * rows > INT32_MAX ||
        reinterpret_cast<std::uintptr_t>(begin) % 16 != 0 ||
        (rows > 1 && array.strides[2] % 8 != 0)) {
      return columns.begin;
    }
    constexpr int batch = 4;
    const auto per_row = static_cast<unsigned>(vectors);
    const auto count = static_cast<unsigned>(vectors * rows);
    for (unsigned at = lane(); at < count; at += batch * lanes) {
      uint4 loaded[batch];
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        const unsigned own = min(at + (i * lanes), count - 1);
        loaded[i] = reinterpret_cast<const uint4*>(
            begin + (own / per_row * array.strides[2]))[own % per_row];
      }
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        if (at + (i * lanes) >= count) break;
        for (const unsigned word : {loaded[i].x, loaded[i].y, loaded[i].z, loaded[i].w}) {
          sum += term(__uint_as_float(word << 16U)) + term(__uint_as_float(word & 0xffff0000U));
        }
      }
    }
    return columns.begin + (8 * vectors);
  }
  __device__ void report(BadIndex which) const { fault.report(which); }

  IndexFault fault;
};

}  // namespace gemmet::detail::cuda::kernels

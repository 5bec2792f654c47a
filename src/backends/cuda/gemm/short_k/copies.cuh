#pragma once

// How a block moves its operands between global and shared memory.

#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/common/ptx.cuh"
#include "backends/cuda/common/shared_memory.cuh"
#include "backends/cuda/gemm/short_k/params.hpp"

namespace gemmet::detail::cuda::kernels::short_k {

/// `copy_vector(global, shared)` for this thread's vectors of `count` rows, with offsets in both
/// memories. Only the whole matrix can end within a vector. Its rows then lie end to end, and
/// `copy_half_word(offset)` takes the rest.
template <class CopyVector, class CopyHalfWord>
__device__ __forceinline__ void copy_rows(const Rows& rows, int count,
                                          const CopyVector& copy_vector,
                                          const CopyHalfWord& copy_half_word) {
  const int global_gap = rows.global_pitch - rows.length;
  const int shared_gap = rows.shared_pitch - rows.length;
  const int bytes = count * rows.length;
  const int whole = bytes & ~15;
#pragma unroll 1
  for (int at = 16 * threadIdx.x; at < whole; at += 16 * blockDim.x) {
    const int row = static_cast<int>(__umulhi(at, rows.reciprocal));
    copy_vector(at + (row * global_gap), at + (row * shared_gap));
  }
  if (const int at = whole + (2 * static_cast<int>(threadIdx.x)); at < bytes) copy_half_word(at);
}

template <class Bits>
__device__ __forceinline__ void copy_bits(char* to, const char* from) {
  *reinterpret_cast<Bits*>(to) = *reinterpret_cast<const Bits*>(from);
}

/// `count` may be negative, past a block's last row.
__device__ __forceinline__ void load_rows(const Rows& rows, const void* matrix, std::int64_t first,
                                          int count, char* tile) {
  const char* const source = static_cast<const char*>(matrix) + (first * rows.global_pitch);
  copy_rows(
      rows, max(count, 0),
      [&](int global, int shared) { cp_async_16(tile + shared, advanced(source, global)); },
      [&](int at) { copy_bits<std::uint16_t>(tile + at, source + at); });
}

__device__ __forceinline__ void store_rows(const Rows& rows, void* matrix, std::int64_t first,
                                           int count, const char* tile) {
  char* const target = static_cast<char*>(matrix) + (first * rows.global_pitch);
  copy_rows(
      rows, count,
      [&](int global, int shared) { copy_bits<uint4>(advanced(target, global), tile + shared); },
      [&](int at) { copy_bits<std::uint16_t>(target + at, tile + at); });
}

/// One piece of b, counted in the order that threads take them.
struct Piece {
  __device__ __forceinline__ Piece(const Params& params, int index) {
    const Weights& weights = params.weights;
    const int inner = weights.run.divmod(index);
    const int column = weights.is_k_major ? index : inner;
    const int along_k = weights.is_k_major ? inner : index;
    shared = (column * weights.shared_pitch) + (along_k * weights.piece);
    exists = along_k * weights.piece < params.a_rows.length;
    global = advanced(static_cast<const char*>(params.b),
                      (column * weights.column_stride) + (along_k * weights.piece_stride));
  }

  const char* global;
  int shared;
  bool exists;
};

template <int Bytes>
__device__ __forceinline__ void load_pieces(const Params& params, char* tile) {
  const int count = params.n * params.k_steps * (step_bytes / Bytes);
  const int threads = blockDim.x;
  if constexpr (Bytes > 2) {
#pragma unroll 1
    for (int index = threadIdx.x; index < count; index += threads) {
      const Piece piece{params, index};
      cp_async_or_zero<Bytes>(shared_address(tile + piece.shared), piece.global, piece.exists);
    }
  } else {
    // cp.async has no 2-byte form, so several loads wait in registers together.
    constexpr int in_flight = 8;
#pragma unroll 1
    for (int first = threadIdx.x; first < count; first += in_flight * threads) {
      std::uint32_t bits[in_flight];
      int targets[in_flight];
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        if (first + (i * threads) >= count) break;
        const Piece piece{params, first + (i * threads)};
        bits[i] = load_or_zero(reinterpret_cast<const std::uint16_t*>(piece.global), piece.exists);
        targets[i] = piece.shared;
      }
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        if (first + (i * threads) >= count) break;
        *reinterpret_cast<std::uint16_t*>(tile + targets[i]) = static_cast<std::uint16_t>(bits[i]);
      }
    }
  }
}

template <class T>
__device__ __forceinline__ void load_weights(const Params& params, char* tile) {
  if (params.weights.piece == 16) {
    load_pieces<16>(params, tile);
  } else if (sizeof(T) == 4 || params.weights.piece == 4) {
    load_pieces<4>(params, tile);
  } else {
    load_pieces<2>(params, tile);
  }
}

__device__ __forceinline__ void round_weights_to_tf32(const Params& params, char* tile) {
  auto* const vectors = reinterpret_cast<uint4*>(tile);
#pragma unroll 1
  for (int i = threadIdx.x; i < params.n * params.weights.shared_pitch / 16; i += blockDim.x) {
    vectors[i] = rounded_to_tf32(vectors[i]);
  }
}

}  // namespace gemmet::detail::cuda::kernels::short_k

#pragma once

// How a block moves its operands between global and shared memory.

#include "backends/cuda/common/ptx.cuh"
#include "backends/cuda/common/shared_memory.cuh"
#include "backends/cuda/gemm/short_k/params.hpp"

namespace gemmet::detail::cuda::kernels::short_k {

/// `use(global offset, shared offset, bytes left)` for this thread's vectors among the first
/// `bytes` of a tile.
template <class Use>
__device__ __forceinline__ void for_each_vector(const Rows& rows, int bytes, const Use& use) {
  const int global_gap = rows.global_pitch - rows.length;
  const int shared_gap = rows.shared_pitch - rows.length;
#pragma unroll 1
  for (int at = 16 * threadIdx.x; at < bytes; at += 16 * blockDim.x) {
    const int row = static_cast<int>(__umulhi(at, rows.reciprocal));
    use(at + (row * global_gap), at + (row * shared_gap), bytes - at);
  }
}

__device__ __forceinline__ void load_rows(const Rows& rows, const void* matrix, std::int64_t first,
                                          int count, unsigned tile) {
  const char* const source = static_cast<const char*>(matrix) + (first * rows.global_pitch);
  for_each_vector(rows, count * rows.length, [&](int global, int shared, int left) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(tile + shared),
                 "l"(advanced(source, global)), "r"(min(left, 16))
                 : "memory");
  });
}

__device__ __forceinline__ void store_rows(const Rows& rows, void* matrix, std::int64_t first,
                                           int count, const char* tile) {
  char* const target = static_cast<char*>(matrix) + (first * rows.global_pitch);
  const int bytes = count * rows.length;
  for_each_vector(rows, bytes & ~15, [&](int global, int shared, int /*left*/) {
    *reinterpret_cast<uint4*>(advanced(target, global)) =
        *reinterpret_cast<const uint4*>(tile + shared);
  });
  // Only the whole matrix can end within a vector, and then its rows lie end to end.
  if (const int at = (bytes & ~15) + (2 * threadIdx.x); at < bytes) {
    *reinterpret_cast<std::uint16_t*>(target + at) =
        *reinterpret_cast<const std::uint16_t*>(tile + at);
  }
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
    const uint4 bits = vectors[i];
    vectors[i] = {rounded_to_tf32(bits.x), rounded_to_tf32(bits.y), rounded_to_tf32(bits.z),
                  rounded_to_tf32(bits.w)};
  }
}

}  // namespace gemmet::detail::cuda::kernels::short_k

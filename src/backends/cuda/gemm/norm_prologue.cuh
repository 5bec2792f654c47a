#pragma once

// The norm as a prologue. Every block normalises all the rows for itself, in shared memory, while
// its first weights are in flight. The arithmetic is that of the norms' own kernels.

#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/common/ptx.cuh"
#include "backends/cuda/common/target.hpp"
#include "backends/cuda/gemm/norm_prologue.hpp"
#include "backends/cuda/sm90/barriers.cuh"

namespace gemmet::detail::cuda::kernels::prologue {

/// A block's first `block_threads` threads take part, and use this named barrier and the next.
constexpr int consumer_barrier = 1;
__device__ __forceinline__ void sync_consumers() {
  sm90::NamedBarrier<block_threads>{consumer_barrier}.sync();
}

/// The scale and the bias come from DRAM too, and would hold up every block.
__device__ __forceinline__ void prefetch_affine(const Norm& norm) {
  for (int at = 32 * threadIdx.x; at < max(norm.scale_bytes, norm.bias_bytes);
       at += 32 * block_threads) {
    if (at < norm.scale_bytes) prefetch_to_l2(static_cast<const char*>(norm.scale) + at);
    if (at < norm.bias_bytes) prefetch_to_l2(static_cast<const char*>(norm.bias) + at);
  }
}

/// Issues the loads of the rows, the scale and the bias as one group. Beyond k a row has zeros.
__device__ __forceinline__ void load_norm_inputs(const Norm& norm, const Rows& rows) {
  const unsigned shared = shared_address(sm90::dynamic_shared_memory());
  const auto copy = [](unsigned to, const void* from, int bytes, int padded_bytes) {
#pragma unroll 1
    for (int at = 16 * threadIdx.x; at < padded_bytes; at += 16 * block_threads) {
      cp_async_or_zero<16>(to + at, static_cast<const char*>(from) + at, at < bytes);
    }
  };
#pragma unroll 1
  for (int row = 0; row < rows.count; ++row) {
    copy(shared + (row * rows.pitch), static_cast<const char*>(norm.x) + (row * norm.x_pitch),
         2 * rows.k, rows.pitch - 16);
  }
  const unsigned affine = shared + rows.affine_offset;
  copy(affine, norm.scale, norm.scale_bytes, norm.scale_bytes);
  copy(affine + norm.scale_bytes, norm.bias, norm.bias_bytes, norm.bias_bytes);
  cp_async_commit();
}

/// Over the warps of one row: the sum of x, and the sum of y or, in the first round, its maximum.
template <int Round>
__device__ __forceinline__ float2 reduce_row(float2 own, int row_threads_log) {
  __shared__ float2 of_warp[block_threads / 32];
  const auto combined = [](float2 left, float2 right) {
    return float2{left.x + right.x, Round == 0 ? larger(left.y, right.y) : left.y + right.y};
  };
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2) {
    own = combined(own,
                   {__shfl_xor_sync(~0U, own.x, distance), __shfl_xor_sync(~0U, own.y, distance)});
  }
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = own;
  sync_consumers();
  const int warps = 1 << (row_threads_log - 5);
  const float2* const first = &of_warp[(threadIdx.x / 32) & -warps];
  own = first[0];
#pragma unroll
  for (int warp = 1; warp < block_threads / 32; ++warp) {
    if (warp < warps) own = combined(own, first[warp]);
  }
  return own;
}

/// Whether it holds in every consumer.
__device__ __forceinline__ bool all_agree(bool holds) {
  int all = 0;
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %1, 0; bar.red.and.pred p, %2, %3, p; selp.b32 %0, 1, 0, p;}"
      : "=r"(all)
      : "r"(int{holds}), "n"(consumer_barrier + 1), "n"(block_threads)
      : "memory");
  return all != 0;
}

/// Eight values of the scale or the bias, which has `bytes` in all.
template <class T>
__device__ __forceinline__ Chunk<float, 8> affine_at(const unsigned char* data, int bytes, int k,
                                                     int vector) {
  if (bytes == 4 * k) return reinterpret_cast<const Chunk<float, 8>*>(data)[vector];
  const auto narrow = as_chunk<T>(reinterpret_cast<const uint4*>(data)[vector]);
  Chunk<float, 8> wide;
#pragma unroll
  for (int i = 0; i < 8; ++i) wide.values[i] = static_cast<float>(narrow.values[i]);
  return wide;
}

template <class T, bool IsCentred>
__device__ __forceinline__ void normalise_rows(const Norm& norm, const Rows& rows) {
  const int threads = 1 << norm.row_threads_log;
  const int own_row = threadIdx.x >> norm.row_threads_log;
  const int count = own_row < rows.count ? rows.k / 8 : 0;
  auto* const vectors = reinterpret_cast<uint4*>(sm90::dynamic_shared_memory() +
                                                 (min(own_row, rows.count - 1) * rows.pitch));
  const auto for_each_vector = [&](const auto& use) {
#pragma unroll 1
    for (int vector = threadIdx.x & (threads - 1); vector < count; vector += threads) {
      const auto chunk = as_chunk<T>(vectors[vector]);
      float values[8];
#pragma unroll
      for (int i = 0; i < 8; ++i) values[i] = static_cast<float>(chunk.values[i]);
      use(vector, values);
    }
  };
  NormRow<float, IsCentred> row{norm.settings,
                                static_cast<float>(*reinterpret_cast<const T*>(vectors))};
  // An RMS norm sums its squares in the same pass, before it knows their prescale.
  float2 partial{};
  for_each_vector([&](int /*vector*/, const float(&values)[8]) {
#pragma unroll
    for (const float value : values) {
      row.reduce_first(value, partial.x, partial.y);
      if constexpr (!IsCentred) partial.x += value * value;
    }
  });
  const float own_most = partial.y;
  partial = reduce_row<0>(partial, norm.row_threads_log);
  row.end_survey(IsCentred ? partial.x : 0, partial.y);

  // The prescale is a power of two, so it can come after sums that neither overflow nor vanish.
  if (!IsCentred && all_agree(own_most == 0 || (own_most > 0x1p-40F && own_most < 0x1p40F))) {
    partial = {0, row.term(row.term(partial.x))};
  } else {
    partial = {};
    for_each_vector([&](int /*vector*/, const float(&values)[8]) {
#pragma unroll
      for (const float value : values) row.reduce_second(row.term(value), partial.x, partial.y);
    });
    partial = reduce_row<1>(partial, norm.row_threads_log);
  }
  row.end_tally(partial.x, partial.y);

  const unsigned char* const affine = sm90::dynamic_shared_memory() + rows.affine_offset;
  for_each_vector([&](int vector, float(&values)[8]) {
#pragma unroll
    for (float& value : values) {
      value = row.result(row.term(value)) * share_before_bias(IsCentred && norm.bias_bytes > 0);
    }
    if (norm.scale_bytes > 0) {
      const auto scale = affine_at<T>(affine, norm.scale_bytes, rows.k, vector);
#pragma unroll
      for (int i = 0; i < 8; ++i) values[i] *= scale.values[i];
    }
    if (IsCentred && norm.bias_bytes > 0) {
      const auto bias = affine_at<T>(affine + norm.scale_bytes, norm.bias_bytes, rows.k, vector);
#pragma unroll
      for (int i = 0; i < 8; ++i) values[i] = fmaf(values[i], 2, bias.values[i]);
    }
    reinterpret_cast<Chunk<T, 8>*>(vectors)[vector] = narrowed<T>(values);
  });
}

/// Waits for the copies of load_norm_inputs, and leaves the normalised rows in their place.
/// `Later` groups of copies have been committed since.
template <class T, int Later = 0>
__device__ __forceinline__ void normalise(const Norm& norm, const Rows& rows) {
  cp_async_wait<Later>();
  sync_consumers();
  norm.is_centred ? normalise_rows<T, true>(norm, rows) : normalise_rows<T, false>(norm, rows);
  sync_consumers();
}

}  // namespace gemmet::detail::cuda::kernels::prologue

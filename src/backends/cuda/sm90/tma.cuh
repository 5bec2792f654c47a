#pragma once

// The Tensor Memory Accelerator, which copies between global and shared memory asynchronously.
// One thread issues each copy. vendor/tensor_map.hpp makes the tensor maps on the host.

#include <cuda.h>

#include <cstdint>

#include "backends/cuda/sm90/barriers.cuh"

namespace gemmet::detail::cuda::kernels::sm90 {

/// One box of a three-dimensional tensor map, by the coordinates of its first element. Where it
/// lies out of bounds, a load fills in zeros and counts their bytes, and a store writes nothing.
struct TmaBox {
  /// In a __grid_constant__ parameter.
  const CUtensorMap* map;
  /// Along the contiguous dimension.
  int inner;
  int outer;
  int batch;

  /// Into the L2 cache.
  __device__ __forceinline__ void prefetch() const {
    asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" ::"l"(map),
                 "r"(inner), "r"(outer), "r"(batch)
                 : "memory");
  }

  /// Counts the box's bytes at `barrier` as they land.
  __device__ __forceinline__ void load(SharedAddress to, Mbarrier barrier) const {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(to),
        "l"(map), "r"(inner), "r"(outer), "r"(batch), "r"(barrier.address)
        : "memory");
  }

  /// The same into each block of the cluster whose rank's bit is set, at that block's own barrier.
  __device__ __forceinline__ void load_multicast(SharedAddress to, Mbarrier barrier,
                                                 std::uint16_t ranks) const {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to),
        "l"(map), "r"(inner), "r"(outer), "r"(batch), "r"(barrier.address), "h"(ranks)
        : "memory");
  }

  /// The threads that wrote `from` call fence_async_proxy first.
  __device__ __forceinline__ void store(SharedAddress from) const {
    asm volatile(
        "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];" ::"l"(
            map),
        "r"(inner), "r"(outer), "r"(batch), "r"(from)
        : "memory");
  }
};

/// One box of an im2col tensor map: the windows from the one that starts at this column, row and
/// image on, at one tap.
struct Im2colBox {
  const CUtensorMap* map;
  int channel;
  int column;
  int row;
  int image;
  /// The tap's distance from a window's start, up to 255.
  std::uint16_t right;
  std::uint16_t down;

  __device__ __forceinline__ void load(SharedAddress to, Mbarrier barrier) const {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};" ::"r"(to),
        "l"(map), "r"(channel), "r"(column), "r"(row), "r"(image), "r"(barrier.address), "h"(right),
        "h"(down)
        : "memory");
  }
};

/// Fetches a tensor map before its first use.
__device__ __forceinline__ void prefetch_tensor_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

/// A contiguous store, which needs no tensor map. Both addresses and `bytes` are multiples of 16.
__device__ __forceinline__ void tma_store_bytes(void* to, SharedAddress from, int bytes) {
  asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(to), "r"(from),
               "r"(bytes)
               : "memory");
}

/// Until this thread's TMA stores have read their shared memory, which may then be reused.
__device__ __forceinline__ void tma_wait_for_store_reads() {
  asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" ::: "memory");
}

}  // namespace gemmet::detail::cuda::kernels::sm90

#pragma once

// Hopper's copy engine, and what warps with different jobs need.

#include <cuda.h>

#include <cstdint>

#include "backends/cuda/kernels/cluster.cuh"

namespace gemmet::detail::cuda::kernels::hopper {

/// One of the block's numbered barriers, for some of its warps.
template <int Threads>
struct Meeting {
  int number;

  __device__ __forceinline__ void wait() const {
    asm volatile("bar.sync %0, %1;" ::"r"(number), "n"(Threads) : "memory");
  }
};

/// Lets the copy engine and the tensor cores see the writes to shared memory that this thread has
/// seen.
__device__ __forceinline__ void show_to_copy_engine() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/// A tile of an array, by its first element.
struct Box {
  const CUtensorMap* array;
  int along;
  int line;
  int matrix;

  __device__ __forceinline__ void prefetch() const {
    asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" ::"l"(array),
                 "r"(along), "r"(line), "r"(matrix)
                 : "memory");
  }

  __device__ __forceinline__ void load(Shared to, Barrier done) const {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(to),
        "l"(array), "r"(along), "r"(line), "r"(matrix), "r"(done.address)
        : "memory");
  }

  /// Into the same place of both blocks of a cluster.
  __device__ __forceinline__ void load_for_pair(Shared to, Barrier done) const {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to),
        "l"(array), "r"(along), "r"(line), "r"(matrix), "r"(done.address), "h"(std::uint16_t{3})
        : "memory");
  }
};

/// Starts to copy whole, aligned vectors.
__device__ __forceinline__ void store_vectors(void* to, Shared from, int bytes) {
  asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(to), "r"(from),
               "r"(bytes)
               : "memory");
}

/// Until this thread's `store_vectors` have read their shared memory.
__device__ __forceinline__ void wait_for_stores_to_read() {
  asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" ::: "memory");
}

/// True in one lane. The compiler knows that, and so issues its copies with no loop over lanes.
__device__ __forceinline__ bool is_elected() {
  int elected = 0;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p;}" : "=r"(elected));
  return elected != 0;
}

template <int Count>
__device__ __forceinline__ void give_up_registers_to() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}
template <int Count>
__device__ __forceinline__ void take_registers_to() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

}  // namespace gemmet::detail::cuda::kernels::hopper

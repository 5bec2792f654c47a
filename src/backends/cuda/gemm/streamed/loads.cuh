#pragma once

// Fills the stages by cp.async, a step at a time. Whatever lies beyond k is zeros.

#include "backends/cuda/common/ptx.cuh"
#include "backends/cuda/gemm/streamed/share.cuh"

namespace gemmet::detail::cuda::kernels::streamed {

/// cp_async_wait, for a count that is known only at run time.
template <int Most = max_stages - 1>
__device__ __forceinline__ void wait_for_loads(int pending) {
  if constexpr (Most > 0) {
    if (pending < Most) return wait_for_loads<Most - 1>(pending);
  }
  cp_async_wait<Most>();
}

/// The place of a line's vector in a warp's part of a stage, swizzled against bank conflicts.
__device__ __forceinline__ unsigned swizzled(int line, int vector) {
  return (line * 2 * warp_k) + (16 * (vector ^ (line & 7)));
}

class Loader {
 public:
  /// `ring` is the first stage's address.
  __device__ __forceinline__ Loader(const Params& params, const Share& share, unsigned ring)
      : params_(params), share_(share), ring_(ring), tile_(share.first_tile) {
    // Weights that were read make room in L2 before those that were prefetched.
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy_));
    find_lines();
  }

  /// Commits a group even after the last step, so that the waits count alike. Returns how many
  /// steps it has issued.
  __device__ __forceinline__ int issue() {
    if (issued_ < share_.steps) {
      const unsigned stage = ring_ + (slot_ * params_.stage_bytes);
      const int first_k = share_.first_k + (step_ * params_.step_k());
      if (!params_.norm.is_present) load_rows(stage + step_bytes, first_k);
      load_weights(stage, first_k);
      ++issued_;
      if (++slot_ == params_.stages) slot_ = 0;
      if (++step_ == params_.tile_steps && issued_ < share_.steps) {
        step_ = 0;
        tile_ += params_.clusters;
        find_lines();
      }
    }
    cp_async_commit();
    return issued_;
  }

 private:
  __device__ __forceinline__ static int warp() { return threadIdx.x / 32; }
  /// Eight lanes take 128 bytes of a line, and each lane has four lines.
  __device__ __forceinline__ static int own_line(int i) { return (threadIdx.x % 32 / 8) + (4 * i); }

  __device__ __forceinline__ void find_lines() {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      lines_[i] =
          weights_of(params_, tile_, ((warp() >> params_.k_warps_log) * warp_lines) + own_line(i));
    }
  }

  __device__ __forceinline__ void load_weights(unsigned stage, int first_k) const {
    const int vector = threadIdx.x % 8;
    const int k = first_k + ((warp() * warp_k) & (params_.step_k() - 1)) + (8 * vector);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      asm volatile(
          "cp.async.cg.shared.global.L2::cache_hint.L2::128B [%0], [%1], 16, %2, %3;" ::"r"(
              stage + (warp() * warp_bytes) + swizzled(own_line(i), vector)),
          "l"(lines_[i] + (2 * k)), "r"(lines_[i] != nullptr && k < params_.k ? 16 : 0),
          "l"(policy_)
          : "memory");
    }
  }

  __device__ __forceinline__ void load_rows(unsigned to, int first_k) const {
    const int vectors_log = 3 + params_.k_warps_log;
    const int vector = threadIdx.x & ((1 << vectors_log) - 1);
    const int k = first_k + (8 * vector);
#pragma unroll 1
    for (int row = threadIdx.x >> vectors_log; row < params_.rows;
         row += block_threads >> vectors_log) {
      cp_async_or_zero<16>(
          to + (row * params_.x_pitch) + (16 * vector),
          static_cast<const char*>(params_.x.data) + (row * params_.x.pitch) + (2 * k),
          k < params_.k);
    }
  }

  const Params& params_;
  const Share& share_;
  unsigned ring_;
  std::uint64_t policy_;
  const char* lines_[4];
  int tile_;
  int step_ = 0;
  int slot_ = 0;
  int issued_ = 0;
};

}  // namespace gemmet::detail::cuda::kernels::streamed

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

/// cp.async of a vector, or of zeros. Weights that were read make room in L2 before those that were
/// only prefetched.
template <bool IsWeights>
__device__ __forceinline__ void copy_vector(unsigned to, const char* from, bool exists) {
  if constexpr (IsWeights) {
    asm volatile(
        "{.reg .pred p; .reg .b64 policy; setp.eq.b32 p, %2, 0;"
        "createpolicy.fractional.L2::evict_first.b64 policy, 1.0;"
        "cp.async.cg.shared.global.L2::cache_hint.L2::128B [%0], [%1], 16, p, policy;}" ::"r"(to),
        "l"(from), "r"(int{exists})
        : "memory");
  } else {
    asm volatile(
        "{.reg .pred p; setp.eq.b32 p, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, p;}" ::"r"(
            to),
        "l"(from), "r"(int{exists})
        : "memory");
  }
}

/// An SM has few warps of this kernel, so each instruction of a step shows. All that depends on the
/// thread is therefore worked out once.
class Loader {
 public:
  /// `ring` is the first stage's address.
  __device__ __forceinline__ Loader(const Params& params, const Share& share, unsigned ring)
      : params_(params), share_(share), tile_(share.first_tile) {
    const int warp = threadIdx.x / 32;
    own_k_ =
        opaque(share.first_k + ((warp * warp_k) & (params.step_k() - 1)) + (8 * (threadIdx.x % 8)));
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      weights_to_[i] = opaque(ring + (warp * warp_bytes) + swizzled(own_line(i), threadIdx.x % 8));
    }
    // A row's part of a step is the vectors of neighbouring threads.
    const int row = threadIdx.x >> (3 + params.k_warps_log);
    const int k = (8 * threadIdx.x) & (params.step_k() - 1);
    x_k_ = opaque(share.first_k + k);
    x_to_ = opaque(ring + step_bytes + (row * params.x_pitch) + (2 * k));
    x_rows_ = opaque(params.norm.is_present ? 0 : params.rows - row);
    x_ = static_cast<const char*>(params.x.data) + (row * params.x.pitch) + (2 * x_k_);
    find_lines();
  }

  /// Commits a group even after the last step, so that the waits count alike.
  __device__ __forceinline__ void issue() {
    if (issued_ < share_.steps) {
      load_rows();
      const bool is_inside = own_k_ + k_ < params_.k;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        copy_vector<true>(weights_to_[i % 2] + stage_ + (i / 2 * warp_bytes / 2),
                          advanced(lines_[i], k_, 2), is_inside && lines_[i] != nullptr);
      }
      ++issued_;
      stage_ += params_.stage_bytes;
      if (stage_ == params_.stages * params_.stage_bytes) stage_ = 0;
      k_ += params_.step_k();
      if (k_ == params_.tile_steps * params_.step_k() && issued_ < share_.steps) {
        k_ = 0;
        tile_ += params_.clusters;
        find_lines();
      }
    }
    cp_async_commit();
  }

  __device__ __forceinline__ int issued() const { return issued_; }

 private:
  /// Eight lanes take 128 bytes of a line, and each lane has four lines.
  __device__ __forceinline__ static int own_line(int i) { return (threadIdx.x % 32 / 8) + (4 * i); }

  __device__ __forceinline__ void find_lines() {
    const int first = (threadIdx.x / 32 >> params_.k_warps_log) * warp_lines;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const char* const line = weights_of(params_, tile_, first + own_line(i));
      lines_[i] = line != nullptr ? line + (2 * own_k_) : nullptr;
    }
  }

  __device__ __forceinline__ void load_rows() const {
    const int rows_at_once = (block_threads / 8) >> params_.k_warps_log;
    const bool is_inside = x_k_ + k_ < params_.k;
    unsigned to = x_to_ + stage_;
    const char* from = advanced(x_, k_, 2);
#pragma unroll 1
    for (int left = x_rows_; left > 0; left -= rows_at_once) {
      copy_vector<false>(to, from, is_inside);
      to += rows_at_once * params_.x_pitch;
      from += rows_at_once * params_.x.pitch;
    }
  }

  const Params& params_;
  const Share& share_;
  /// Where the thread's vectors of a tile's first step are, and where they go in the first stage.
  const char* lines_[4];
  const char* x_;
  int own_k_;
  int x_k_;
  unsigned weights_to_[2];
  unsigned x_to_;
  /// From the thread's first on.
  int x_rows_;
  /// The next step's tile, its k in the block's share, and its stage's offset.
  int tile_;
  int k_ = 0;
  int stage_ = 0;
  int issued_ = 0;
};

}  // namespace gemmet::detail::cuda::kernels::streamed

#pragma once

// Ping-pong scheduling: warpgroups take turns to issue their wgmmas, so that one's other work runs
// under another's products. Left alone they may fall into step, and idle the tensor cores together.

#include "backends/cuda/sm90/barriers.cuh"
#include "backends/cuda/sm90/warpgroup.cuh"

namespace gemmet::detail::cuda::kernels::sm90 {

/// It uses the named barriers from 1 to `Warpgroups`. All warpgroups take equally many turns.
template <int Warpgroups>
class PingPong {
 public:
  /// Unless `is_on`, nothing waits.
  __device__ __forceinline__ PingPong(int warpgroup, bool is_on)
      : warpgroup_(warpgroup), is_on_(is_on) {
    if (warpgroup == Warpgroups - 1) pass();
  }
  __device__ __forceinline__ ~PingPong() {
    if (warpgroup_ == 0) wait();
  }

  __device__ __forceinline__ void wait() const {
    if (is_on_) NamedBarrier<pair_threads>{1 + warpgroup_}.sync();
  }
  __device__ __forceinline__ void pass() const {
    const int next = warpgroup_ == Warpgroups - 1 ? 0 : warpgroup_ + 1;
    if (is_on_) NamedBarrier<pair_threads>{1 + next}.arrive();
  }

 private:
  static constexpr int pair_threads = 2 * warpgroup_threads;

  int warpgroup_;
  bool is_on_;
};

}  // namespace gemmet::detail::cuda::kernels::sm90

#pragma once

// The split-K reduction, through distributed shared memory. Each block of the cluster has left its
// partial sums in its own, and finishes a share of the tile's lines.

#include "backends/cuda/conv/hopper/config.cuh"
#include "backends/cuda/sm90/cluster.cuh"

namespace gemmet::detail::cuda::kernels::hopper_conv {

/// The lines' vectors are numbered without their padding, which holds stale inputs. racecheck takes
/// another block's read of those for a race with the cp.async that wrote them.
template <class Config>
struct SumVectors {
  __device__ __forceinline__ int per_line() const {
    return (are_pixels ? Config::block_n : Config::block_m) / 4;
  }
  __device__ __forceinline__ float4* at(unsigned number) const {
    const auto place = [&](unsigned length, unsigned pitch) {
      return number + (number / (length / 4) * ((pitch - length) / 4));
    };
    return reinterpret_cast<float4*>(sums) +
           (are_pixels ? place(Config::block_n, pitch_of_pixels(Config::block_n))
                       : place(Config::block_m, pitch_of_filters(Config::block_m)));
  }

  float* sums;
  bool are_pixels;
};

/// For up to `Splits` blocks. A thread has eight loads in flight, however few the blocks are.
template <class Config, int Splits>
__device__ __forceinline__ void add_partial_sums(SumVectors<Config> vectors, int splits, int first,
                                                 int end) {
  constexpr int batch = max_splits / Splits;
#pragma unroll 1
  for (first += threadIdx.x; first < end; first += batch * Config::threads) {
    float4 parts[batch][Splits] = {};
#pragma unroll
    for (int i = 0; i < batch * Splits; ++i) {
      const int at = first + (i / Splits * Config::threads);
      if (at < end && i % Splits < splits) {
        parts[i / Splits][i % Splits] = load_remote(i % Splits, shared_address(vectors.at(at)));
      }
    }
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      float4 sum = parts[i][0];
#pragma unroll
      for (int rank = 1; rank < Splits; ++rank) {
        const float4 part = parts[i][rank];
        sum = {sum.x + part.x, sum.y + part.y, sum.z + part.z, sum.w + part.w};
      }
      if (first + (i * Config::threads) < end) *vectors.at(first + (i * Config::threads)) = sum;
    }
  }
}

/// Adds in the order of the ranks, so the result is repeatable. The block calls cluster_wait before
/// it exits, as the others read its memory.
template <class Config>
__device__ __forceinline__ void reduce_split_k(const Params& params, const Work& work,
                                               int first_line, int end_line) {
  const int splits = static_cast<int>(params.splits.value);
  const SumVectors<Config> vectors{Config::sums(work), params.lines.are_pixels};
  const int first = first_line * vectors.per_line();
  const int end = end_line * vectors.per_line();
  cluster_sync();
  if (splits == 2) {
    add_partial_sums<Config, 2>(vectors, splits, first, end);
  } else if (splits <= 4) {
    add_partial_sums<Config, 4>(vectors, splits, first, end);
  } else {
    add_partial_sums<Config, max_splits>(vectors, splits, first, end);
  }
  cluster_arrive();
}

}  // namespace gemmet::detail::cuda::kernels::hopper_conv

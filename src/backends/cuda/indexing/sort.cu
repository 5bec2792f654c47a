// A stable LSD radix sort of a scatter's positions by index, in two launches a digit. The first
// pass reads the indices themselves, and every launch overlaps the one before it through PDL.

#include "backends/cuda/indexing/units.cuh"

namespace gemmet::detail::cuda::kernels {
namespace {

constexpr int digits = 1 << SumParams::digit_bits;
static_assert(digits == block_threads, "each thread keeps one digit's counts");
constexpr int sort_warps = block_threads / 32;
constexpr int keys_per_thread = 4;
constexpr int sort_tile = keys_per_thread * block_threads;

struct SortPass {
  /// Null in the first pass.
  const std::uint64_t* from;
  std::uint64_t* to;
  int shift;
  /// A block's keys: whole tiles.
  std::int64_t share;
};

/// A warp's keys of a tile are consecutive. Those past the end get the digit `digits`.
__device__ __forceinline__ void load_keys(const SumParams& params, const SortPass& pass,
                                          std::int64_t tile, std::uint64_t (&keys)[keys_per_thread],
                                          int (&own_digits)[keys_per_thread]) {
  const std::int64_t first = tile + (threadIdx.x / 32 * 32 * keys_per_thread) + (threadIdx.x % 32);
  std::int64_t places[keys_per_thread];
#pragma unroll
  for (int i = 0; i < keys_per_thread; ++i) {
    places[i] = min(first + (32 * i), params.positions.count - 1);
  }
  if (pass.from != nullptr) {
#pragma unroll
    for (int i = 0; i < keys_per_thread; ++i) keys[i] = pass.from[places[i]];
  } else {
    std::int64_t offsets[keys_per_thread];
    std::int64_t indices[keys_per_thread];
#pragma unroll
    for (int i = 0; i < keys_per_thread; ++i) {
      offsets[i] = params.positions.offsets(places[i]).indices;
    }
    load_indices(params.indices, offsets, indices);
#pragma unroll
    for (int i = 0; i < keys_per_thread; ++i) {
      if (indices[i] >= params.bound) params.fault.report(BadIndex::scatter);
      const std::uint64_t index = is_below(indices[i], params.bound) ? indices[i] : params.bound;
      keys[i] = (index << params.position_bits) + places[i];
    }
  }
#pragma unroll
  for (int i = 0; i < keys_per_thread; ++i) {
    const bool exists = first + (32 * i) < params.positions.count;
    own_digits[i] = exists ? static_cast<int>((keys[i] >> pass.shift) % digits) : digits;
  }
}

__global__ void __launch_bounds__(block_threads)
    count_digits_kernel(const __grid_constant__ SumParams params, const SortPass pass) {
  __shared__ unsigned counts[digits];
  counts[threadIdx.x] = 0;
  __syncthreads();
  pdl_wait_and_trigger();
  const std::int64_t end = min((blockIdx.x + 1) * pass.share, params.positions.count);
  for (std::int64_t tile = blockIdx.x * pass.share; tile < end; tile += sort_tile) {
    std::uint64_t keys[keys_per_thread];
    int own_digits[keys_per_thread];
    load_keys(params, pass, tile, keys, own_digits);
#pragma unroll
    for (const int digit : own_digits) {
      if (digit < digits) atomicAdd(&counts[digit], 1U);
    }
  }
  __syncthreads();
  params.digit_counts[(blockIdx.x * digits) + threadIdx.x] = counts[threadIdx.x];
}

/// Where this block's first key with this thread's digit goes.
__device__ __forceinline__ unsigned first_place(const SumParams& params) {
  __shared__ unsigned warp_totals[sort_warps];
  unsigned total = 0;
  unsigned in_earlier_blocks = 0;
#pragma unroll 16
  for (unsigned block = 0; block < gridDim.x; ++block) {
    const unsigned count = params.digit_counts[(block * digits) + threadIdx.x];
    total += count;
    in_earlier_blocks += block < blockIdx.x ? count : 0;
  }
  unsigned scanned = total;
#pragma unroll
  for (unsigned distance = 1; distance < 32; distance *= 2) {
    const unsigned other = __shfl_up_sync(~0U, scanned, distance);
    if (threadIdx.x % 32 >= distance) scanned += other;
  }
  if (threadIdx.x % 32 == 31) warp_totals[threadIdx.x / 32] = scanned;
  __syncthreads();
  for (unsigned warp = 0; warp < threadIdx.x / 32; ++warp) scanned += warp_totals[warp];
  return scanned - total + in_earlier_blocks;
}

__global__ void __launch_bounds__(block_threads)
    place_keys_kernel(const __grid_constant__ SumParams params, const SortPass pass) {
  // How often each warp has each digit in a tile, and then where its first such key goes.
  __shared__ unsigned counts[sort_warps][digits + 1];
  unsigned* const own_counts = counts[threadIdx.x / 32];
  const unsigned lane = threadIdx.x % 32;
  pdl_wait_and_trigger();
  unsigned next = first_place(params);
  const std::int64_t end = min((blockIdx.x + 1) * pass.share, params.positions.count);
  for (std::int64_t tile = blockIdx.x * pass.share; tile < end; tile += sort_tile) {
    std::uint64_t keys[keys_per_thread];
    int own_digits[keys_per_thread];
    load_keys(params, pass, tile, keys, own_digits);
    __syncwarp();
    for (int digit = lane; digit <= digits; digit += 32) own_counts[digit] = 0;
    unsigned ranks[keys_per_thread];
#pragma unroll
    for (int i = 0; i < keys_per_thread; ++i) {
      const unsigned peers = __match_any_sync(~0U, own_digits[i]);
      __syncwarp();
      ranks[i] = own_counts[own_digits[i]] + __popc(peers & ((1U << lane) - 1));
      __syncwarp();
      if (peers >> lane == 1) own_counts[own_digits[i]] = ranks[i] + 1;
    }
    __syncthreads();
#pragma unroll
    for (auto& warp_counts : counts) {
      const unsigned count = warp_counts[threadIdx.x];
      warp_counts[threadIdx.x] = next;
      next += count;
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < keys_per_thread; ++i) {
      if (own_digits[i] < digits) pass.to[own_counts[own_digits[i]] + ranks[i]] = keys[i];
    }
  }
}

}  // namespace

cudaError_t sort_keys(const SumParams& params, const Target& target, cudaStream_t stream) {
  const std::int64_t tiles = ((params.positions.count - 1) / sort_tile) + 1;
  const std::int64_t block_tiles = ((tiles - 1) / SumParams::most_sort_blocks) + 1;
  const unsigned grid = grid_for(((tiles - 1) / block_tiles) + 1);
  SortPass pass{nullptr, nullptr, params.position_bits, block_tiles * sort_tile};
  for (int left = (params.index_bits - 1) / SumParams::digit_bits; left >= 0; --left) {
    pass.to = params.keys[left % 2];
    for (const auto kernel : {count_digits_kernel, place_keys_kernel}) {
      const cudaError_t status = launch(kernel, grid, 0, target, stream, params, pass);
      if (status != cudaSuccess) return status;
    }
    pass.from = pass.to;
    pass.shift += SumParams::digit_bits;
  }
  return cudaSuccess;
}

}  // namespace gemmet::detail::cuda::kernels

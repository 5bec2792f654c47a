#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/experts/route.hpp"

namespace gemmet::detail::cuda::kernels::experts {
namespace {

constexpr int warps = route_threads / 32;
/// A block takes this many buckets at a time, one for each thread.
constexpr int window = route_threads;
/// Loads that a thread has in flight.
constexpr int batch = 4;

struct Choice {
  std::int64_t token;
  std::int64_t slot;
  /// In the window, or -1 if it is outside or there is no such choice.
  int bucket;
  bool is_dropped;
};

/// Calls `use(choice)` for the rows from `first` up to `end` by `step`, and for some past those.
/// A warp's lanes have neighbouring rows, and make the calls together.
template <class Use>
__device__ __forceinline__ void for_each_choice(const RouteParams& params,
                                                std::int64_t first_bucket, std::int64_t first,
                                                std::int64_t end, int step, Use use) {
  const int lane = threadIdx.x % 32;
#pragma unroll 1
  for (; first - lane < end; first += batch * step) {
    Choice choices[batch];
    std::int64_t groups[batch];
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      Choice& choice = choices[i];
      choice.token = min(first + (i * step), end - 1);
      choice.slot = params.top.divmod(choice.token);
      groups[i] = params.choices.at_offset((choice.token * params.token_stride) +
                                           (choice.slot * params.choices.stride));
    }
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      if (first - lane + (i * step) >= end) break;
      Choice& choice = choices[i];
      if (groups[i] >= params.groups) params.fault.report(BadIndex::choices);
      choice.is_dropped = groups[i] < 0 || groups[i] >= params.groups;
      const std::int64_t bucket = (choice.is_dropped ? params.groups : groups[i]) - first_bucket;
      const bool counts = first + (i * step) < end && bucket >= 0 && bucket < window;
      choice.bucket = counts ? static_cast<int>(bucket) : -1;
      use(choice);
    }
  }
}

__device__ __forceinline__ void count(const RouteParams& params, std::int64_t first_bucket,
                                      std::int64_t first, std::int64_t end, int step,
                                      unsigned* counts) {
  for_each_choice(params, first_bucket, first, end, step, [&](const Choice& choice) {
    if (choice.bucket >= 0) atomicAdd(counts + choice.bucket, 1);
  });
}

__device__ __forceinline__ void store_index(const Indices& to, std::int64_t place,
                                            std::int64_t value) {
  void* const data = const_cast<void*>(to.data);
  if (to.is_wide) {
    static_cast<std::int64_t*>(data)[place * to.stride] = value;
  } else {
    static_cast<std::int32_t*>(data)[place * to.stride] = static_cast<std::int32_t>(value);
  }
}

__device__ __forceinline__ void store_row(const RouteParams& params, const Choice& choice,
                                          std::int64_t row) {
  store_index(params.tokens, row, choice.is_dropped ? -1 : choice.token);
  if (params.weights == nullptr) return;
  const auto move = [&](auto zero) {
    using Bits = decltype(zero);
    static_cast<Bits*>(params.row_weights)[row * params.row_weight_stride] =
        choice.is_dropped
            ? zero
            : static_cast<const Bits*>(params.weights)[(choice.token * params.weight_strides[0]) +
                                                       (choice.slot * params.weight_strides[1])];
  };
  if (params.weight_bytes == 2) return move(std::uint16_t{});
  params.weight_bytes == 4 ? move(std::uint32_t{}) : move(std::uint64_t{});
}

/// The sum of `value` over this thread and those before it. `total` gains that over all.
__device__ __forceinline__ std::int64_t block_scan(std::int64_t value, std::int64_t& total) {
  __shared__ std::int64_t warp_sums[warps];
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const std::int64_t earlier = __shfl_up_sync(~0U, value, distance);
    if (lane >= distance) value += earlier;
  }
  if (lane == 31) warp_sums[threadIdx.x / 32] = value;
  __syncthreads();
#pragma unroll
  for (int warp = 0; warp < warps; ++warp) {
    total += warp_sums[warp];
    if (warp < threadIdx.x / 32) value += warp_sums[warp];
  }
  return value;
}

__global__ void __launch_bounds__(route_threads)
    count_choices(const __grid_constant__ RouteParams params) {
  __shared__ unsigned counts[window];
  const std::int64_t first = blockIdx.x * params.chunk_rows;
  pdl_wait_and_trigger();
  for (std::int64_t first_bucket = 0; first_bucket <= params.groups; first_bucket += window) {
    counts[threadIdx.x] = 0;
    __syncthreads();
    count(params, first_bucket, first + threadIdx.x, min(first + params.chunk_rows, params.rows),
          route_threads, counts);
    __syncthreads();
    if (const std::int64_t bucket = first_bucket + threadIdx.x; bucket <= params.groups) {
      params.histograms[(blockIdx.x * (params.groups + 1)) + bucket] = counts[threadIdx.x];
    }
  }
}

/// Each warp takes a run of the chunk's rows, in order, which makes the sort stable.
__global__ void __launch_bounds__(route_threads, 1)
    place_choices(const __grid_constant__ RouteParams params) {
  // Each warp's counts, and then those of the rows before the chunk and after it.
  __shared__ unsigned counts[warps + 2][window];
  __shared__ std::int64_t starts[window];
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  const std::int64_t chunk_start = blockIdx.x * params.chunk_rows;
  const std::int64_t run_start = chunk_start + (warp * (params.chunk_rows / warps));
  const std::int64_t run_end = min(run_start + (params.chunk_rows / warps), params.rows);
  std::int64_t placed = 0;
  pdl_wait_and_trigger();
  for (std::int64_t first_bucket = 0; first_bucket <= params.groups; first_bucket += window) {
    __syncthreads();
#pragma unroll
    for (auto& some : counts) some[threadIdx.x] = 0;
    __syncthreads();
    const std::int64_t bucket = first_bucket + threadIdx.x;
    std::int64_t before = 0;
    std::int64_t after = 0;
    if (params.histograms != nullptr && bucket <= params.groups) {
#pragma unroll 16
      for (int chunk = 0; chunk < params.chunks; ++chunk) {
        const unsigned rows = params.histograms[(chunk * (params.groups + 1)) + bucket];
        before += chunk < blockIdx.x ? rows : 0;
        after += chunk > blockIdx.x ? rows : 0;
      }
    }
    const int parts = params.histograms == nullptr && params.chunks > 1 ? 3 : 1;
#pragma unroll 1
    for (int part = 0; part < parts; ++part) {
      const std::int64_t others = (part == 1 ? 0 : chunk_start + params.chunk_rows) + threadIdx.x;
      count(params, first_bucket, part == 0 ? run_start + lane : others,
            part == 0 ? run_end : (part == 1 ? chunk_start : params.rows),
            part == 0 ? 32 : route_threads, counts[part == 0 ? warp : warps + part - 1]);
    }
    __syncthreads();

    // Each warp's count becomes the place of its first row among the chunk's.
    unsigned own = 0;
#pragma unroll
    for (int i = 0; i < warps; ++i) {
      const unsigned rows = counts[i][threadIdx.x];
      counts[i][threadIdx.x] = own;
      own += rows;
    }
    before += counts[warps][threadIdx.x];
    after += counts[warps + 1][threadIdx.x];
    const std::int64_t earlier_windows = placed;
    const std::int64_t end = earlier_windows + block_scan(before + own + after, placed);
    starts[threadIdx.x] = end - after - own;
    if (blockIdx.x == 0 && bucket < params.groups) store_index(params.ends, bucket, end);
    __syncthreads();

    for_each_choice(params, first_bucket, run_start + lane, run_end, 32, [&](const Choice& choice) {
      const unsigned peers = __match_any_sync(~0U, choice.bucket);
      const int rank = __popc(peers & ((1U << lane) - 1));
      unsigned first = 0;
      if (choice.bucket >= 0 && rank == 0) {
        first = atomicAdd(&counts[warp][choice.bucket], __popc(peers));
      }
      first = __shfl_sync(~0U, first, __ffs(static_cast<int>(peers)) - 1);
      if (choice.bucket >= 0) store_row(params, choice, starts[choice.bucket] + first + rank);
    });
  }
}

}  // namespace

cudaError_t launch_route(const RouteParams& params, const Target& target, cudaStream_t stream) {
  if (params.histograms != nullptr) {
    const cudaError_t status =
        launch_clusters(count_choices, params.chunks, route_threads, 1, 0, target, stream, params);
    if (status != cudaSuccess) return status;
  }
  return launch_clusters(place_choices, params.chunks, route_threads, 1, 0, target, stream, params);
}

}  // namespace gemmet::detail::cuda::kernels::experts

// A gather along an inner axis. Straight from global memory, each lane would ask L1 for a line of
// its own, and use a few bytes of it.

#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/indexing/units.cuh"

namespace gemmet::detail::cuda::kernels {
namespace {

__device__ __forceinline__ int bytes_to_alignment(const char* address) {
  return static_cast<int>(-reinterpret_cast<std::uintptr_t>(address) % 16);
}

/// Whole vectors go by cp.async, and the units before and after them through registers.
template <class Unit>
__device__ __forceinline__ void stage_planes(const StagedParams& params, const char* source,
                                             int planes, char* staged) {
  for (int item = threadIdx.x; item < planes * params.plane_vectors.size(); item += blockDim.x) {
    int plane = item;
    const int vector = params.plane_vectors.divmod(plane);
    const char* const from = source + (plane * params.source_plane_bytes);
    const int offset = bytes_to_alignment(from) + (16 * vector);
    if (offset + 16 <= params.plane_bytes) {
      cp_async_16(staged + (plane * params.pitch) + offset, from + offset);
    }
  }
  if ((bytes_to_alignment(source) | params.source_plane_bytes | params.plane_bytes) % 16 != 0) {
    for (int item = threadIdx.x; item < planes * 2 * per_vector<Unit>; item += blockDim.x) {
      const int plane = item / (2 * per_vector<Unit>);
      const int byte = item % per_vector<Unit> * static_cast<int>(sizeof(Unit));
      const char* const from = source + (plane * params.source_plane_bytes);
      const int head = bytes_to_alignment(from);
      const bool is_tail = item / per_vector<Unit> % 2 != 0;
      const int offset = is_tail ? head + ((params.plane_bytes - head) & ~15) + byte : byte;
      if (offset >= (is_tail ? params.plane_bytes : head)) continue;
      *reinterpret_cast<Unit*>(staged + (plane * params.pitch) + offset) =
          *reinterpret_cast<const Unit*>(from + offset);
    }
  }
}

template <class Unit>
__global__ void __launch_bounds__(1024) staged_kernel(const __grid_constant__ StagedParams params) {
  const std::int64_t first_plane = std::int64_t{blockIdx.x} * params.block_planes;
  const auto planes =
      static_cast<int>(min(params.planes - first_plane, std::int64_t{params.block_planes}));
  const char* const source =
      static_cast<const char*>(params.source) + (first_plane * params.source_plane_bytes);
  char* const staged = dynamic_shared() + (reinterpret_cast<std::uintptr_t>(source) % 16);
  int team = threadIdx.x;
  const int first_pick = params.team_threads.divmod(team);
  pdl_wait_and_trigger();
  stage_planes<Unit>(params, source, planes, staged);
  cp_async_wait_all();
  __syncthreads();
  if (team >= params.teams) return;

  constexpr int count = StagedParams::picks_at_once;
  const int step = params.team_threads.size();
  Unit* const destination =
      static_cast<Unit*>(params.destination) + ((first_plane + team) * params.destination_plane);
  bool are_valid = true;
  for (int base = first_pick; base < params.picks; base += count * step) {
    int units[count];
    int offsets[count];
    int targets[count];
#pragma unroll
    for (int i = 0; i < count; ++i) {
      int position = min(base + (i * step), params.picks - 1);
      units[i] = params.inner.divmod(position);
      offsets[i] = position * static_cast<int>(params.indices.stride);
      targets[i] = (position * params.destination_slice) + units[i];
    }
    std::int64_t indices[count];
    load_indices(params.indices, offsets, indices);
    constexpr int none = INT32_MIN;
#pragma unroll
    for (int i = 0; i < count; ++i) {
      const bool is_valid = is_below(indices[i], params.bound);
      are_valid &= is_valid;
      units[i] = is_valid ? (static_cast<int>(indices[i]) * params.inner.size()) + units[i] : none;
      if (base + (i * step) >= params.picks || (!is_valid && params.skips)) targets[i] = none;
      // To spare registers, nvcc would work these out anew for each plane.
      asm volatile("" : "+r"(units[i]), "+r"(targets[i]));
    }
    // An index is read once, and serves all the team's planes.
    Unit* to = destination;
#pragma unroll 1
    for (int plane = team; plane < planes; plane += params.teams) {
      const auto* const from = reinterpret_cast<const Unit*>(staged + (plane * params.pitch));
      Unit values[count];
#pragma unroll
      for (int i = 0; i < count; ++i) values[i] = units[i] != none ? from[units[i]] : Unit{};
#pragma unroll
      for (int i = 0; i < count; ++i) {
        if (targets[i] != none) to[targets[i]] = values[i];
      }
      to += params.teams * params.destination_plane;
    }
  }
  if (!are_valid && !params.skips) params.fault.report(BadIndex::gather);
}

/// A warp has a run of the picks, and takes it in steps of one a lane.
class HeldPicks {
 public:
  /// A run that is out of alignment takes one more step.
  static constexpr int count = (most_held_picks / long_planes_threads) + 1;
  static constexpr int batch = 8;
  /// A pick that gives 0, and one that writes nothing.
  static constexpr unsigned bad = most_held_bound;
  static constexpr unsigned absent = bad + 1;

  __device__ __forceinline__ explicit HeldPicks(const StagedParams& params)
      : steps_(((params.picks - 1) / long_planes_threads) + 1) {
    bool are_valid = true;
#pragma unroll
    for (int first = 0; first < count; first += batch) {
      if (first > steps_) break;
      int offsets[batch];
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        offsets[i] =
            min(position(first + i), params.picks - 1) * static_cast<int>(params.indices.stride);
      }
      std::int64_t indices[batch];
      load_indices(params.indices, offsets, indices);
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        const bool is_valid = is_below(indices[i], params.bound);
        are_valid &= is_valid;
        unsigned pick = is_valid ? static_cast<unsigned>(indices[i]) : bad;
        const bool exists = first + i < steps_ && position(first + i) < params.picks;
        if (!exists || (!is_valid && params.skips)) pick = absent;
        pairs_[(first + i) / 2] |= pick << (16 * (i % 2));
      }
    }
    if (!are_valid && !params.skips) params.fault.report(BadIndex::gather);
  }

  /// Stores of parts of sectors are slow, so the picks move up the lanes until each step's stores
  /// are aligned.
  template <class Unit>
  __device__ __forceinline__ void copy(const Unit* from, Unit* to) const {
    const auto shift = static_cast<int>(reinterpret_cast<std::uintptr_t>(to) / sizeof(Unit) % 32);
    const int source = static_cast<int>(threadIdx.x % 32) - shift;
    to += position(0) - shift;
    std::uint32_t previous = absent << 16U;
#pragma unroll
    for (int first = 0; first < count; first += batch) {
      if (first > steps_) break;
      unsigned own[batch];
#pragma unroll
      for (int i = 0; i < batch; i += 2) {
        const std::uint32_t moved = __shfl_sync(~0U, pairs_[(first + i) / 2], source & 31);
        const std::uint32_t pair = __funnelshift_l(previous, moved, source < 0 ? 16 : 0);
        previous = moved;
        own[i] = pair & 0xffffU;
        own[i + 1] = pair >> 16U;
      }
      Unit values[batch];
#pragma unroll
      for (int i = 0; i < batch; ++i) values[i] = own[i] < bad ? from[own[i]] : Unit{};
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        if (own[i] != absent) to[32 * (first + i)] = values[i];
      }
    }
  }

 private:
  __device__ __forceinline__ int position(int step) const {
    return static_cast<int>((32 * ((threadIdx.x / 32 * steps_) + step)) + (threadIdx.x % 32));
  }

  int steps_;
  std::uint32_t pairs_[count / 2] = {};
};

template <class Unit>
__global__ void __launch_bounds__(long_planes_threads)
    long_planes_kernel(const __grid_constant__ StagedParams params) {
  const auto source_of = [&](int plane) {
    return static_cast<const char*>(params.source) + (plane * params.source_plane_bytes);
  };
  const auto staged = [&](int plane, int buffer) {
    return dynamic_shared() + (buffer * params.pitch) +
           (reinterpret_cast<std::uintptr_t>(source_of(plane)) % 16);
  };
  const auto stage = [&](int plane, int buffer) {
    if (plane < params.planes)
      stage_planes<Unit>(params, source_of(plane), 1, staged(plane, buffer));
  };
  pdl_wait_and_trigger();
  stage(blockIdx.x, 0);
  const HeldPicks picks{params};
  int buffer = 0;
#pragma unroll 1
  for (int plane = blockIdx.x; plane < params.planes; plane += gridDim.x) {
    cp_async_wait_all();
    __syncthreads();
    const int next = plane + static_cast<int>(gridDim.x);
    if (params.block_planes > 1) stage(next, 1 - buffer);
    picks.copy(reinterpret_cast<const Unit*>(staged(plane, buffer)),
               static_cast<Unit*>(params.destination) + (plane * params.destination_plane));
    if (params.block_planes > 1) {
      buffer = 1 - buffer;
    } else {
      __syncthreads();
      stage(next, 0);
    }
  }
}

template <class Unit>
cudaError_t launch_long_planes(const StagedParams& params, const Target& target,
                               cudaStream_t stream) {
  return launch_clusters(long_planes_kernel<Unit>,
                         grid_for(std::min<std::int64_t>(params.planes, target.multiprocessors)),
                         long_planes_threads, 1, params.shared_bytes(), target, stream, params);
}

template <class Unit>
Launcher<StagedParams> long_planes_launcher_for() {
  const bool is_allowed = allow_shared_memory(long_planes_kernel<Unit>, opt_in_shared_bytes());
  return is_allowed ? launch_long_planes<Unit> : nullptr;
}

template <class Unit>
cudaError_t launch_staged(const StagedParams& params, const Target& target, cudaStream_t stream) {
  return launch_clusters(staged_kernel<Unit>,
                         grid_for(((params.planes - 1) / params.block_planes) + 1), params.threads,
                         1, params.shared_bytes(), target, stream, params);
}

}  // namespace

Launcher<StagedParams> staged_launcher(int unit_bytes) {
  return with_unit(unit_bytes, [](auto unit) -> Launcher<StagedParams> {
    using Unit = decltype(unit);
    return allow_shared_memory(staged_kernel<Unit>, opt_in_shared_bytes()) ? launch_staged<Unit>
                                                                           : nullptr;
  });
}

Launcher<StagedParams> long_planes_launcher(int unit_bytes) {
  if (unit_bytes == 2) return long_planes_launcher_for<std::uint16_t>();
  return unit_bytes == 4 ? long_planes_launcher_for<std::uint32_t>() : nullptr;
}

}  // namespace gemmet::detail::cuda::kernels

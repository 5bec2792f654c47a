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
  cp_async_wait_all();
  __syncthreads();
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

}  // namespace gemmet::detail::cuda::kernels

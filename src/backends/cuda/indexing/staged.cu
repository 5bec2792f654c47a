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
  // Where the picks are fewer than the threads, those share out the planes too.
  int team = threadIdx.x;
  const int first_pick = params.picks.divmod(team);
  int teams = blockDim.x;
  params.picks.divmod(teams);
  teams = max(teams, 1);
  pdl_wait_and_trigger();
  stage_planes<Unit>(params, source, planes, staged);
  if (team >= teams) return;

  constexpr int count = 4;
  const int picks = params.picks.size();
  for (int base = first_pick; base < picks; base += count * blockDim.x) {
    int units[count];
    int offsets[count];
    int targets[count];
#pragma unroll
    for (int i = 0; i < count; ++i) {
      int position = min(base + (i * static_cast<int>(blockDim.x)), picks - 1);
      units[i] = params.inner.divmod(position);
      offsets[i] = position * static_cast<int>(params.indices.stride);
      targets[i] = (position * params.destination_slice) + units[i];
    }
    std::int64_t indices[count];
    load_indices(params.indices, offsets, indices);
    // An index is read once, and serves all the block's planes.
#pragma unroll
    for (int i = 0; i < count; ++i) {
      if (base + (i * static_cast<int>(blockDim.x)) >= picks) break;
      const bool is_valid = is_below(indices[i], params.bound);
      if (!is_valid && params.skips) continue;
      if (!is_valid) params.fault.report(BadIndex::gather);
      const int unit =
          is_valid ? (static_cast<int>(indices[i]) * params.inner.size()) + units[i] : 0;
      const char* const from = staged + (unit * static_cast<int>(sizeof(Unit)));
      Unit* to = static_cast<Unit*>(params.destination) + targets[i] +
                 ((first_plane + team) * params.destination_plane);
#pragma unroll 4
      for (int plane = team; plane < planes; plane += teams) {
        const Unit value = *reinterpret_cast<const Unit*>(from + (plane * params.pitch));
        *to = is_valid ? value : Unit{};
        to += teams * params.destination_plane;
      }
    }
  }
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

#pragma once

// Units: what gather and scatter move, bit for bit, whatever the dtype.

#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/indexing/params.hpp"

namespace gemmet::detail::cuda::kernels {

/// `use(Unit{})`, for 1, 2, 4, 8 or 16 bytes.
template <class Use>
auto with_unit(int bytes, const Use& use) {
  switch (bytes) {
    case 1: return use(std::uint8_t{});
    case 2: return use(std::uint16_t{});
    case 4: return use(std::uint32_t{});
    case 8: return use(uint2{});
    default: return use(uint4{});
  }
}

template <class Unit>
__device__ __forceinline__ Unit with_signs(Unit unit, const IndexingParams& params) {
  if constexpr (sizeof(Unit) == 8) unit.y ^= params.signs[1];
  if constexpr (sizeof(Unit) == 16) {
    unit.y ^= params.signs[0];
    unit.w ^= params.signs[1];
  }
  return unit;
}

__device__ __forceinline__ bool is_below(std::int64_t index, std::int64_t bound) {
  return static_cast<std::uint64_t>(index) < static_cast<std::uint64_t>(bound);
}

/// The indices at several offsets. One branch on their width lets all the loads be in flight.
template <int Count, class Offset>
__device__ __forceinline__ void load_indices(const Indices& indices, const Offset (&offsets)[Count],
                                             std::int64_t (&values)[Count]) {
  const auto load = [&](const auto* data) {
#pragma unroll
    for (int i = 0; i < Count; ++i) values[i] = data[offsets[i]];
  };
  if (indices.is_wide) {
    load(static_cast<const std::int64_t*>(indices.data));
  } else {
    load(static_cast<const std::int32_t*>(indices.data));
  }
}

/// A scatter's index, or -1 for one that is skipped or has been reported.
__device__ __forceinline__ std::int64_t scatter_index(const MatrixParams& params,
                                                      std::int64_t position) {
  const std::int64_t index = params.indices.at_offset(params.positions.offsets(position).indices);
  if (index >= params.bound) params.fault.report(BadIndex::scatter);
  return is_below(index, params.bound) ? index : -1;
}

}  // namespace gemmet::detail::cuda::kernels

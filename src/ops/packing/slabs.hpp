#pragma once

// The host packs and unpacks a slab of rows at a time, so that it makes no whole copy of a large
// matrix on the way to or from a device. A slab is laid out as a matrix of its own.

#include <algorithm>
#include <array>

#include "backends/cpu/common/parallel.hpp"
#include "core/packed_format.hpp"

namespace gemmet::detail {

/// The format of the rows from `first` on that hold about `weights`, in whole tiles.
inline PackedFormat slab_of(PackedFormat format, std::int64_t first, std::int64_t weights) {
  const std::int64_t tiles = weights / packed_tile / std::max<std::int64_t>(format.depth, 1);
  format.n = std::min(format.n - first, std::max<std::int64_t>(tiles, 1) * packed_tile);
  return format;
}

/// Where a slab's part of one plane lies, in bytes.
struct PlanePart {
  std::int64_t in_whole;
  std::int64_t in_slab;
  std::int64_t bytes;
};

inline std::array<PlanePart, 3> parts_of(const PackedFormat& whole, const PackedFormat& slab,
                                         std::int64_t first_row) {
  PackedFormat before = whole;
  before.n = first_row;
  const auto records_of = [](const PackedFormat& rows) {
    return rows.ranges_offset() - rows.records_offset();
  };
  constexpr std::int64_t range_bytes = sizeof(float);
  return {{{before.records_offset(), 0, slab.records_offset()},
           {whole.records_offset() + records_of(before), slab.records_offset(), records_of(slab)},
           {whole.ranges_offset() + (first_row * range_bytes), slab.ranges_offset(),
            slab.tiles() * packed_tile * range_bytes}}};
}

/// How many of the CPU's threads a slab is worth.
inline std::int64_t workers_for(const PackedFormat& slab) {
  constexpr std::int64_t least_units = 256;
  const std::int64_t wanted = std::min(slab.tiles(), slab.tiles() * slab.blocks() / least_units);
  return std::clamp<std::int64_t>(wanted, 1, cpu::thread_count());
}

/// Calls `body(worker, tile, rows)` for each tile of a slab. It must not throw.
template <class Body>
void for_each_tile(const PackedFormat& slab, const Body& body) {
  const std::int64_t workers = workers_for(slab);
  cpu::parallel_chunks(workers, [&](std::int64_t worker) {
    const std::int64_t end = slab.tiles() * (worker + 1) / workers;
    for (std::int64_t tile = slab.tiles() * worker / workers; tile < end; ++tile) {
      const auto rows = std::min<std::int64_t>(slab.n - (tile * packed_tile), packed_tile);
      body(worker, tile, static_cast<int>(rows));
    }
  });
}

}  // namespace gemmet::detail

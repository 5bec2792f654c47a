#pragma once

// How plans share threads among rows.

#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/norm/fused_rows.hpp"
#include "backends/cuda/norm/register_rows.hpp"

namespace gemmet::detail::cuda {

/// How many threads it takes to keep the device busy.
inline std::int64_t busy_threads(const kernels::Target& target) {
  return std::int64_t{target.multiprocessors} * 1024;
}

/// Whether rows like these are over `most_bytes`, where a cluster reloads too much of them, or are
/// long and too few for their clusters to fill the device.
inline bool splitting_pays(const Operand& rows, std::int64_t most_bytes,
                           const DeviceTraits& device) {
  const std::int64_t blocks = std::min(kernels::most_blocks_per_row, device.most_cluster_blocks);
  const bool are_few = count_of(rows.shape) * blocks < device.multiprocessors * rows.size(-1);
  return rows.size(-1) * bytes_of(rows.dtype) >
         (are_few ? std::min(most_bytes, blocks << 16) : most_bytes);
}

/// Whether a tile's few threads a row would take longer over these than another kernel. Long rows
/// need `least_elements` in all.
inline bool are_too_few_for_tiles(const Operand& rows, std::int64_t least_elements) {
  return rows.rank() < 2 ||
         (rows.size(-1) > 96 && (rows.size(-2) < 8 || count_of(rows.shape) < least_elements));
}

/// Whether to copy strided rows, and not leave them to a general kernel. That saves launches, but
/// wastes most of each sector, and a long row's threads wait for many loads in turn.
inline bool copying_pays(const Operand& rows, int row_rank) {
  const std::int64_t length = count_of(part_of(rows.shape, rows.rank() - row_rank, rows.rank()));
  return count_of(rows.shape) > 1 << 18 || length > 2048;
}

/// Whether a few rows are interleaved, and so share their sectors with little waste.
inline bool are_thinly_interleaved(const Operand& rows) {
  return rows.rank() > 1 && rows.stride(-2) == 1 && rows.size(-2) <= 4 &&
         count_of(rows.shape) >= 64 * rows.size(-1);
}

/// Of `1 << rows_log` of an operand's rows.
inline kernels::TileLayout tile_layout(const Operand& operand, int rows_log) {
  const int rows = 1 << rows_log;
  const int columns = static_cast<int>(operand.size(-1));
  const int count = static_cast<int>(per_vector(operand.dtype));
  if (std::abs(operand.stride(-2)) >= std::abs(operand.stride(-1))) {
    return {false, columns, 1, round_up(rows * columns, count) + count};
  }
  // Each column then keeps its place in a vector.
  const int pitch = rows + static_cast<int>(operand.stride(-1) & (count - 1));
  return {true, 1, pitch, round_up(pitch * columns, count) + count};
}

/// For a staged kernel that holds so many `inputs`, the first laid out as `model` is. Tiles stay
/// small enough for each SM to get `least_blocks`. It returns false if the kernel cannot run.
template <class Offsets>
bool map_to_tiles(kernels::RowParams<Offsets>& params, const Operand& model, int inputs,
                  int least_blocks, const kernels::Target& target) {
  using kernels::block_threads_log;
  // Seven tiles of the usual size fit an SM. A tile has at least 16 rows, so that column-major
  // loads use whole 32-byte sectors.
  constexpr std::int64_t usual_bytes = 28 << 10;
  constexpr int least_rows_log = 4;
  const std::int64_t row_bytes = inputs * params.columns.count * bytes_of(model.dtype);
  if (params.rows.rank == 0 || params.rows.count > int32_limit / 2 || row_bytes == 0 ||
      row_bytes > kernels::most_staged_bytes >> least_rows_log) {
    return false;
  }
  const std::int64_t wanted = busy_threads(target) / params.rows.count;
  const std::int64_t row_threads = std::max(
      {divide_up(row_bytes * kernels::block_threads, usual_bytes),
       kernels::block_threads / model.size(-2), std::min(wanted, params.columns.count / 4)});
  params.row_threads_log = clamped_log2(row_threads, 0, block_threads_log - least_rows_log);
  // Only tiles of a thread a row grow.
  const auto can_double = [&](std::int64_t rows) {
    return params.row_threads_log == 0 && 2 * rows * row_bytes <= usual_bytes &&
           rows < model.size(-2) &&
           params.rows.count / rows > 2 * least_blocks * target.multiprocessors;
  };
  params.tile_rows_log = block_threads_log - params.row_threads_log;
  while (can_double(std::int64_t{1} << params.tile_rows_log)) ++params.tile_rows_log;
  params.tiles_per_matrix =
      kernels::Divisor{divide_up(model.size(-2), std::int64_t{1} << params.tile_rows_log)};
  params.tile = tile_layout(model, params.tile_rows_log);
  params.is_column_major = params.tile.is_column_major;
  return params.tile.size * bytes_of(model.dtype) <= kernels::most_staged_bytes;
}

inline bool has_aligned_quads(const Operand* operand) {
  if (!*operand) return true;
  for (int dim = 0; dim + 1 < operand->rank(); ++dim) {
    if (operand->strides[dim] % kernels::quad != 0) return false;
  }
  return operand->size(-1) % kernels::quad == 0 &&
         operand->alignment >= kernels::quad * bytes_of(operand->dtype);
}

/// It has no blocks if the rows are too short, too long or too many.
inline kernels::NormSplit split_of(std::int64_t rows, std::int64_t length,
                                   const kernels::Target& target) {
  using kernels::NormSplit;
  const auto tiles = divide_up<std::int64_t>(length, NormSplit::tile);
  if (tiles < 2 || length > int32_limit / 2 || rows * tiles > int32_limit / 4) return {};
  // Several tiles a block amortise its reduction.
  const auto each =
      std::clamp<std::int64_t>(rows * tiles / (std::int64_t{8} * target.multiprocessors), 1, 4);
  return {static_cast<int>(rows), static_cast<int>(length), static_cast<int>(each),
          static_cast<int>(divide_up(tiles, each))};
}

/// It returns false if the rows are too long for a warp's registers, or too many.
template <class Offsets>
bool map_to_short_rows(kernels::RowParams<Offsets>& params, const kernels::Target& target) {
  constexpr int warp_log = 5;
  const std::int64_t length = params.columns.count;
  if (length > kernels::short_row_slots << warp_log || params.rows.count > int32_limit) {
    return false;
  }
  // Few rows get more threads each. So do the shortest, whose stores would else scatter.
  const auto per_thread =
      std::clamp<std::int64_t>(8 * params.rows.count * length / busy_threads(target), 1,
                               length > 16 ? kernels::short_row_slots : 4);
  params.row_threads_log = clamped_log2(divide_up(length, per_thread), 0, warp_log);
  return true;
}

template <class Offsets>
void map_threads_to_any_rows(kernels::RowParams<Offsets>& params, const kernels::Target& target) {
  using kernels::block_threads_log;
  params.is_column_major = params.rows.count > 1 && std::abs(params.rows.dims[0].strides.x) <
                                                        std::abs(params.columns.dims[0].strides.x);
  // Column-major loads coalesce with 32 rows a block, unless that leaves too few blocks.
  const int most =
      params.is_column_major
          ? clamped_log2(divide_up(busy_threads(target), params.rows.count), 3, block_threads_log)
          : block_threads_log;
  params.row_threads_log = clamped_log2(divide_up<std::int64_t>(params.columns.count, 8), 0, most);
}

}  // namespace gemmet::detail::cuda

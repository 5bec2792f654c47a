#include "backends/cuda/reduce/tiling.hpp"

#include <algorithm>
#include <bit>
#include <span>

#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::Divisor;
using kernels::over_axes::batch_vectors;
using kernels::over_axes::Kernel;
using kernels::over_axes::Offsets;
using kernels::over_axes::ReduceParams;

constexpr std::int64_t block_size = kernels::block_threads;

/// The blocks that run at once.
std::int64_t wave_of(const ReduceParams& params, const DeviceTraits& device) {
  return std::int64_t{resident_blocks(params.kernel)} * device.multiprocessors;
}

kernels::Nest<Offsets> nest_over(std::span<const ReduceLoops::Loop> loops) {
  kernels::Nest<Offsets> nest;
  for (const ReduceLoops::Loop& loop : loops) {
    nest.dims[nest.rank++] = {Divisor{loop.size}, {loop.x, loop.to}};
    nest.count *= loop.size;
  }
  return nest;
}

/// The least power of two that is at least count / share.
std::int64_t power_for(std::int64_t count, std::int64_t share = 1) {
  return static_cast<std::int64_t>(
      std::bit_ceil(static_cast<std::uint64_t>(divide_up(count, share))));
}

/// Doubles `lanes` until there are so many `blocks`, or each has only one of a column's `batches`.
std::int64_t lanes_to_fill(std::int64_t lanes, std::int64_t columns, std::int64_t batches,
                           std::int64_t blocks) {
  while (lanes < std::min(batches, block_size) && columns < blocks * block_size / lanes) lanes *= 2;
  return lanes;
}

void set_blocks(ReduceParams& params, std::int64_t columns, std::int64_t width, std::int64_t lanes,
                std::int64_t line_items) {
  params.block.width = Divisor{width};
  params.block.lanes = Divisor{lanes};
  params.blocks = divide_up(columns, width);
  params.line_items = Divisor{std::max<std::int64_t>(line_items, 1)};
  params.items = params.lines.count * line_items;
  params.split_items = params.items;
}

/// From the items that each has.
void set_splits(ReduceParams& params) {
  params.splits = std::max(static_cast<int>(divide_up(params.items, params.split_items)), 1);
  const std::int64_t lanes = std::min<std::int64_t>(power_for(params.splits, 8), block_size);
  params.merging_block = {Divisor{block_size / lanes}, Divisor{lanes}};
}

}  // namespace

ReduceParams reduce_params(const ReduceProblem& problem, const ReduceLoops& loops, Kernel kernel) {
  ReduceParams params;
  if (loops.count > 0) {
    const Reach reach = reach_of(problem.x.shape, problem.x.strides);
    const std::int64_t bytes = bytes_of(problem.x.dtype);
    params.bounds.span = {static_cast<std::uintptr_t>(reach.lowest * bytes),
                          static_cast<std::uintptr_t>((reach.highest + 1) * bytes)};
  }
  params.operation = problem.operation;
  params.is_wide = problem.operation == ReduceOp::argmax ? problem.out.dtype == DType::i64
                                                         : problem.out.dtype != problem.x.dtype;
  params.count = static_cast<double>(loops.count);
  params.reciprocal = 1 / params.count;
  params.kept = nest_over(loops.kept);
  params.lines = nest_over(std::span{loops.reduced}.subspan(1));
  params.length = loops.reduced.front().size;
  params.step = {loops.reduced.front().x, loops.reduced.front().to};
  params.kernel = kernel;
  return params;
}

void tile_rows(ReduceParams& params, const ReduceProblem& problem, const DeviceTraits& device) {
  // Lines start at multiples of this many bytes.
  const std::int64_t bytes = bytes_of(problem.x.dtype);
  std::uint64_t starts = problem.x.alignment | params.bounds.span.begin;
  for (const kernels::Nest<Offsets>* const nest : {&params.kept, &params.lines}) {
    for (const auto& dim : nest->dims) starts |= static_cast<std::uint64_t>(dim.strides.x * bytes);
  }
  const std::int64_t most_skew = 16 - static_cast<std::int64_t>(alignment_of(starts, 16));
  const auto line_items = divide_up<std::int64_t>((params.length * bytes) + most_skew, 16);
  const std::int64_t items = params.lines.count * line_items;
  params.whole_vectors = static_cast<int>(params.length * bytes / 16);
  params.first_inner_vector = most_skew > 0 ? 1 : 0;
  if (params.lines.count == 1) {
    params.inner_vectors = std::max(params.whole_vectors - params.first_inner_vector, 0);
  }
  params.spare_bytes = static_cast<int>(params.length * bytes % 16);
  params.line_bytes = static_cast<int>(params.lines.dims[0].strides.x * bytes);

  // A lane has two to four batches, so that a ragged last one matters little.
  std::int64_t lanes = std::max(power_for(items, 4 * std::int64_t{batch_vectors}),
                                std::min<std::int64_t>(power_for(items, batch_vectors), 4));
  lanes = lanes_to_fill(std::min(lanes, block_size), params.kept.count,
                        divide_up<std::int64_t>(items, batch_vectors), wave_of(params, device));
  // Neighbouring outputs' short lines share sectors, so a block takes several outputs.
  if (params.lines.count > 1 && line_items < 32) {
    lanes = std::min(lanes, std::max<std::int64_t>(power_for(block_size, params.kept.count), 8));
  }
  set_blocks(params, params.kept.count, block_size / lanes, lanes,
             line_items - params.inner_vectors);
  params.items = params.split_items = items;
}

void tile_columns(ReduceParams& params, DType dtype, const DeviceTraits& device) {
  const bool has_vectors = params.kernel != Kernel::general;
  const std::int64_t own = has_vectors ? 16 / bytes_of(dtype) : 1;
  const auto& [row_size, row_step] = params.kept.dims[0];
  const std::int64_t row = divide_up(row_size.value, own);
  const std::int64_t columns = params.kept.count / row_size.value * row;
  const std::int64_t batch = batch_of(params.kernel, bytes_of(dtype));
  params.row_vectors = Divisor{row};
  params.block.lanes_are_inner =
      params.step.x != 0 && (row_step.x == 0 || std::abs(params.step.x) < row_step.x);

  // A block reads at least 256 bytes of a row. Where narrower rows follow one another, it takes
  // whole ones, and a warp's lanes read several in one piece.
  const std::int64_t batches = divide_up(params.length, batch);
  const std::int64_t own_bytes = own * bytes_of(dtype);
  std::int64_t least_width = std::min(columns, 256 / own_bytes);
  std::int64_t lanes = 1;
  if (params.block.lanes_are_inner) {
    least_width = 1;
    lanes = std::min(power_for(batches, 8), block_size);
  } else if (params.step.x == row_size.value * row_step.x && row <= block_size / 2 &&
             row < 2 * least_width) {
    least_width = row;
    lanes = std::min(power_for(128, row * own_bytes), power_for(batches, 2));
  }

  // Merging lanes takes as long as several batches, so it pays only to fill the card.
  const std::int64_t wave = wave_of(params, device);
  lanes = lanes_to_fill(lanes, columns, batches / 8, wave * 7 / 4);
  lanes = std::min(lanes_to_fill(lanes, columns, batches, wave / 2), block_size / least_width);
  std::int64_t width = std::min(block_size / lanes, columns);
  if (!params.block.lanes_are_inner && row <= width && width % row * 8 <= width) {
    width -= width % row;
  }
  lanes = std::min(block_size / width, std::max<std::int64_t>(batches, 1));
  params.hop_bytes = lanes * params.step.x * bytes_of(dtype);
  set_blocks(params, columns, width, lanes, divide_up(params.length, batch * lanes));
}

void tile_in_order(ReduceParams& params, DType dtype) {
  const std::int64_t batch = batch_of(Kernel::general, bytes_of(dtype));
  const std::int64_t lanes =
      std::min<std::int64_t>(power_for(std::max(params.length, batch), batch), 32);
  const std::int64_t column_step = params.kept.dims[0].strides.x;
  params.block.lanes_are_inner = column_step == 0 || std::abs(params.step.x) < column_step;
  params.hop_bytes = lanes * params.step.x * bytes_of(dtype);
  set_blocks(params, params.kept.count, block_size / lanes, lanes,
             divide_up(params.length, batch * lanes));
  constexpr std::int64_t most_splits = 8192;
  params.split_items = std::max<std::int64_t>(8, divide_up(params.items, most_splits));
  set_splits(params);
}

bool tile_slabs(ReduceParams& params, DType dtype, const DeviceTraits& device) {
  if (params.lines.count > 1 || params.kept.rank > 2 || params.step.x <= 0) return false;
  const auto& [slabs, slab] = params.kept.dims[params.kept.rank - 1];
  const auto [columns, column] =
      params.kept.rank == 2 ? params.kept.dims[0] : kernels::NestDim<Offsets>{};
  const std::int64_t bytes = bytes_of(dtype);
  const std::int64_t extent =
      ((params.length - 1) * params.step.x) + ((columns.value - 1) * column.x) + 1;
  // One vector of the tile is for the skew.
  const std::int64_t room = (kernels::over_axes::slab_tile_bytes - 16) / bytes;
  if (extent > slab.x || slab.x > room || slab.x > 2 * columns.value * params.length ||
      columns.value > extent) {
    return false;
  }

  // Small problems spread over the SMs, with about eight elements a thread.
  const std::int64_t spread =
      std::max(slabs.value / wave_of(params, device), divide_up(8 * block_size, slab.x));
  const std::int64_t own_slabs = std::min(room / slab.x, spread);
  std::int64_t lanes = 1;
  while (lanes < 32 && 2 * lanes * own_slabs * columns.value <= block_size &&
         params.length >= 16 * lanes) {
    lanes *= 2;
  }
  params.block.lanes = Divisor{lanes};
  params.blocks = divide_up(slabs.value, own_slabs);

  kernels::over_axes::SlabTile& tile = params.tile;
  tile = {.all_slabs = slabs.value,
          .slabs = static_cast<int>(own_slabs),
          .columns = columns,
          .slab_bytes = static_cast<int>(slab.x * bytes),
          .step_bytes = static_cast<int>(params.step.x * bytes),
          .column_bytes = static_cast<int>(column.x * bytes),
          .extent_bytes = static_cast<int>(extent * bytes),
          .slab_to = slab.to,
          .column_to = column.to};
  // Runs of an odd length start in different banks.
  tile.lane_steps = static_cast<int>(divide_up(params.length, lanes) | 1);
  if (tile.slab_bytes % 32 == 0) tile.gap = bytes == 8 ? 8 : 4;
  const bool is_dense = slab.to == columns.value && (columns.value == 1 || column.to == 1);
  tile.is_tiny = is_dense && params.length <= 4 && kernels::over_axes::has_every_kernel(dtype);
  if (tile.is_tiny) tile.gap = 0;
  tile.is_plain = tile.gap == 0 && params.step.x == 1;
  return true;
}

void split_work(ReduceParams& params, std::int64_t most, const DeviceTraits& device) {
  const std::int64_t batch_items =
      params.kernel == Kernel::rows ? batch_vectors * params.block.lanes.value : 1;
  const std::int64_t batches = divide_up(params.items, batch_items);
  // The second launch takes about as long as a few batches.
  const std::int64_t wave = wave_of(params, device);
  if (batches <= (params.blocks < wave / 2 ? 4 : 32)) return;
  // Several waves make the last one's idle SMs matter little, but each block has partial results.
  std::int64_t waves = std::clamp<std::int64_t>(batches / 64 * params.blocks / wave, 1, 4);
  while (waves < 4 && waves * wave % params.blocks * 8 > waves * wave) ++waves;
  const std::int64_t wanted = waves * wave / params.blocks;
  const std::int64_t splits = std::min({wanted, batches, most, std::int64_t{65535}});
  if (splits < 2) return;
  params.split_items = divide_up(batches, splits) * batch_items;
  set_splits(params);
}

}  // namespace gemmet::detail::cuda

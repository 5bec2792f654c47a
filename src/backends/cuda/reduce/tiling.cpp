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
/// The blocks that an SM holds at once.
constexpr std::int64_t resident_blocks = 4;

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

/// Doubles `lanes` until the threads fill the card, or each has only one of a column's `batches`.
std::int64_t lanes_to_fill(std::int64_t lanes, std::int64_t columns, std::int64_t batches,
                           const DeviceTraits& device) {
  const std::int64_t threads = device.multiprocessors * resident_blocks * block_size;
  while (lanes < std::min(batches, block_size) && columns < threads / lanes) lanes *= 2;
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
  params.spare_bytes = static_cast<int>(params.length * bytes % 16);
  params.line_bytes = static_cast<int>(params.lines.dims[0].strides.x * bytes);

  // A lane has two to four batches, so that a ragged last one matters little.
  std::int64_t lanes = std::max(power_for(items, 4 * std::int64_t{batch_vectors}),
                                std::min<std::int64_t>(power_for(items, batch_vectors), 4));
  lanes = lanes_to_fill(std::min(lanes, block_size), params.kept.count,
                        divide_up<std::int64_t>(items, batch_vectors), device);
  // Neighbouring outputs' short lines share sectors, so a block takes several outputs.
  if (params.lines.count > 1 && lanes > 32) {
    lanes = std::min(lanes, std::max({power_for(line_items), std::int64_t{8},
                                      power_for(block_size, params.kept.count)}));
  }
  set_blocks(params, params.kept.count, block_size / lanes, lanes, line_items);
}

void tile_columns(ReduceParams& params, DType dtype, const DeviceTraits& device) {
  const bool has_vectors = params.kernel != Kernel::general;
  const std::int64_t own = has_vectors ? 16 / bytes_of(dtype) : 1;
  const auto& [row_size, row_step] = params.kept.dims[0];
  const std::int64_t row = divide_up(row_size.value, own);
  const std::int64_t columns = params.kept.count / row_size.value * row;
  const std::int64_t batch = batch_of(params.kernel);
  params.row_vectors = Divisor{row};
  params.block.lanes_are_inner =
      params.step.x != 0 && (row_step.x == 0 || std::abs(params.step.x) < row_step.x);

  // A block reads at least 256 bytes of a row, unless whole rows follow one another.
  std::int64_t least_width = std::min(columns, 256 / (own * bytes_of(dtype)));
  if (params.step.x == row_size.value * row_step.x && row <= block_size / 2) {
    least_width = row < 2 * least_width ? row : least_width;
  }
  if (params.block.lanes_are_inner) least_width = 1;

  // Lanes share long columns, so that there are several waves of blocks.
  const std::int64_t batches = divide_up(params.length, batch);
  std::int64_t lanes = std::min(power_for(batches, 8), block_size);
  lanes = std::min(lanes_to_fill(lanes, columns, batches, device), block_size / least_width);
  std::int64_t width = std::min(block_size / lanes, columns);
  if (!params.block.lanes_are_inner && row <= width && width % row * 8 <= width)
    width -= width % row;
  lanes = std::min(block_size / width, std::max<std::int64_t>(batches, 1));
  params.hop_bytes = lanes * params.step.x * bytes_of(dtype);
  set_blocks(params, columns, width, lanes, divide_up(params.length, batch * lanes));
}

bool tile_slabs(ReduceParams& params, DType dtype, const DeviceTraits& device) {
  if (params.lines.count > 1 || params.kept.rank > 2 || params.step.x <= 0) return false;
  params.slab = params.kept.dims[params.kept.rank - 1];
  if (params.kept.rank == 2) params.slab_outputs = params.kept.dims[0];
  const std::int64_t outputs = params.slab_outputs.size.value;
  const std::int64_t pitch = params.slab.strides.x;
  const std::int64_t extent =
      ((params.length - 1) * params.step.x) + ((outputs - 1) * params.slab_outputs.strides.x) + 1;
  // One vector of the tile is for the skew.
  const std::int64_t room = (kernels::over_axes::slab_tile_bytes - 16) / bytes_of(dtype);
  if (extent > pitch || pitch > room || pitch > 2 * outputs * params.length || outputs > extent) {
    return false;
  }
  // Small problems spread over the SMs, but leave no thread idle for that.
  const std::int64_t slabs = params.slab.size.value;
  const std::int64_t one_each = std::max<std::int64_t>(block_size / outputs, 1);
  const std::int64_t tile = std::min(
      room / pitch, std::max(one_each, slabs / (resident_blocks * device.multiprocessors)));
  params.slab_extent = static_cast<int>(extent);
  params.tile_slabs = static_cast<int>(tile);
  params.blocks = divide_up(slabs, tile);
  return true;
}

void split_work(ReduceParams& params, std::int64_t most, const DeviceTraits& device) {
  const std::int64_t batch_items =
      params.kernel == Kernel::rows ? batch_vectors * params.block.lanes.value : 1;
  const std::int64_t batches = divide_up(params.items, batch_items);
  // The second launch takes about as long as a few batches.
  const std::int64_t wave = resident_blocks * device.multiprocessors;
  if (batches <= (params.blocks < wave / 2 ? 4 : 32)) return;
  // Several waves make the last one's idle SMs matter little, but each block has partial results.
  const std::int64_t waves = std::clamp<std::int64_t>(batches / 16 * params.blocks / wave, 1, 4);
  const std::int64_t wanted = waves * wave / params.blocks;
  const std::int64_t splits = std::min({wanted, batches, most, std::int64_t{65535}});
  if (splits < 2) return;
  params.split_items = divide_up(batches, splits) * batch_items;
  params.splits = static_cast<int>(divide_up(params.items, params.split_items));

  const std::int64_t lanes = std::min<std::int64_t>(power_for(params.splits, 8), block_size);
  params.merging_block = {Divisor{block_size / lanes}, Divisor{lanes}};
}

}  // namespace gemmet::detail::cuda

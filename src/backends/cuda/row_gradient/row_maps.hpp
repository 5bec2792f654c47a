#pragma once

// How the kernels of softmax_rows.hpp share rows among their threads. A map that returns false
// cannot be made.

#include <vector>

#include "backends/cuda/norm/row_threads.hpp"
#include "backends/cuda/row_gradient/softmax_rows.hpp"

namespace gemmet::detail::cuda {

/// They end with the gradient, if there is one.
using RowOperands = std::vector<const Operand*>;

template <class Params>
void count_tiles(Params& params) {
  params.tiles =
      divide_up<std::int64_t>(params.rows.count, kernels::block_threads >> params.row_threads_log);
}

template <class Params>
std::int64_t split_bytes(const Params& params) {
  if (params.step == kernels::SplitStep::whole) return 0;
  return params.tiles * params.blocks_per_row * kernels::split_sums_bytes;
}

/// Whether the two have the same place in a 16-byte vector in every row.
inline bool are_aligned_alike(const Operand& one, const Operand& other) {
  Operand difference = one;
  for (int dim = 0; dim < one.rank(); ++dim) difference.strides[dim] -= other.strides[dim];
  return other.alignment == vector_bytes && rows_are_aligned(difference, one.rank() - 1);
}

/// A row's vectors, or 0 if the cached kernel cannot take it.
template <class Params>
std::int64_t map_to_vectors(Params& params, const RowOperands& operands) {
  const auto is_strided = [](const Operand* operand) { return operand->stride(-1) != 1; };
  if (std::ranges::any_of(operands, is_strided) || params.columns.count > int32_limit / 2 ||
      params.rows.count > int32_limit / 16) {
    return 0;
  }
  params.is_unaligned = std::ranges::any_of(operands, [&](const Operand* operand) {
    return operand != operands.back() && !are_aligned_alike(*operand, *operands.back());
  });
  return divide_up(std::max<std::int64_t>(params.columns.count, 1),
                   per_vector(operands.front()->dtype));
}

template <class Params>
bool map_to_cached_rows(Params& params, const RowOperands& operands,
                        const kernels::Target& target) {
  using kernels::block_threads_log;
  const std::int64_t vectors = map_to_vectors(params, operands);
  // A thread sums its part of a row in one chain.
  if (vectors == 0 || params.columns.count > 1 << 24) return false;
  // Several vectors a thread amortise the reduction. Few rows get more threads each.
  const auto per_thread = std::clamp<std::int64_t>(
      4 * vectors * params.rows.count / busy_threads(target), 1, Params::inputs == 1 ? 13 : 4);
  // Two threads' vectors are a whole sector. Peeled scalars, and two inputs, repay four.
  const bool is_whole = params.columns.count % per_vector(operands.front()->dtype) == 0;
  const int least_log = clamped_log2(vectors / 2, 0, is_whole && Params::inputs == 1 ? 1 : 2);
  params.row_threads_log =
      clamped_log2(divide_up(vectors, per_thread), least_log, block_threads_log);
  params.blocks_per_row = static_cast<int>(std::min<std::int64_t>(
      {divide_up(vectors, std::max<std::int64_t>(per_thread, 4) << block_threads_log),
       kernels::most_blocks_per_row, target.most_cluster_blocks}));
  // A cluster's barrier costs more than a few more vectors.
  if (per_thread > 8 && vectors <= 16 << block_threads_log) params.blocks_per_row = 1;
  params.cached_vectors = static_cast<int>(std::min<std::int64_t>(
      divide_up(vectors, std::int64_t{params.blocks_per_row} << params.row_threads_log),
      kernels::most_cached_vectors / Params::inputs));
  count_tiles(params);
  return true;
}

template <class Params>
bool map_to_split_rows(Params& params, const RowOperands& operands, const kernels::Target& target) {
  const std::int64_t vectors = map_to_vectors(params, operands);
  const auto per_thread = std::clamp<std::int64_t>(
      divide_up(vectors * params.rows.count, busy_threads(target)), 1, 8 / Params::inputs);
  const std::int64_t blocks = divide_up(vectors, per_thread * kernels::block_threads);
  if (blocks < 2 || blocks * params.rows.count > int32_limit) return false;
  params.step = kernels::SplitStep::reduce;
  params.row_threads_log = kernels::block_threads_log;
  params.blocks_per_row = static_cast<int>(blocks);
  params.cached_vectors = static_cast<int>(per_thread);
  count_tiles(params);
  return true;
}

template <class Params>
bool map_to_staged_rows(Params& params, const RowOperands& operands,
                        const kernels::Target& target) {
  const Operand& model = *operands.back();
  if (!map_to_tiles(params, model, Params::inputs, 4, target)) return false;
  if (Params::inputs == 2) {
    // A broadcast row is held once.
    const Operand& dout = *operands[1];
    params.dout_tile =
        dout.stride(-2) == 0
            ? kernels::TileLayout{false, 0, 1,
                                  static_cast<int>(dout.size(-1) + per_vector(dout.dtype))}
            : tile_layout(dout, params.tile_rows_log);
  }
  params.tiles = params.rows.count / model.size(-2) * params.tiles_per_matrix.value;
  // Summing a short row again costs less than waiting for its logsumexp.
  if constexpr (Params::inputs == 1) params.reads_logsumexp &= params.columns.count > 8;
  return (params.tile.size + params.dout_tile.size) * bytes_of(model.dtype) <=
         kernels::most_staged_bytes;
}

template <class Params>
void map_to_any_rows(Params& params, const kernels::Target& target) {
  params.is_column_major = params.rows.count > 1 && std::abs(params.rows.dims[0].strides.x) <
                                                        std::abs(params.columns.dims[0].strides.x);
  std::int64_t lanes = divide_up<std::int64_t>(params.columns.count, 8);
  // Column-major loads coalesce best with a thread a row, unless that leaves too few.
  if (params.is_column_major) lanes = std::min(lanes, busy_threads(target) / params.rows.count);
  params.row_threads_log = clamped_log2(lanes, 0, kernels::block_threads_log);
  count_tiles(params);
}

}  // namespace gemmet::detail::cuda

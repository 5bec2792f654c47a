#include "backends/cuda/packed/tiling.hpp"

#include <fmt/core.h>

#include <array>
#include <optional>

#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/common/shared_memory.hpp"
#include "backends/cuda/packed/cost.hpp"

namespace gemmet::detail::cuda::packed {
namespace {

using kernels::Divisor;
using kernels::packed::Grid;
using kernels::packed::Loop;
using kernels::packed::MmaParams;
using kernels::packed::warps;

constexpr std::array split_counts{1, 2, 3, 4, 5, 6, 8};

int sides_of(const Lowered& lowered) { return lowered.product.out.is_gated ? 1 : 2; }

/// Empty if a block would have none of k, or if there are too many.
std::optional<Grid> grid_of(const Lowered& lowered, int tile_rows, int column_tiles,
                            int least_side_tiles, int step_depth, int splits) {
  constexpr std::int64_t tallest_band = 8;
  const Product& product = lowered.product;
  const std::int64_t row_tiles = lowered.has_groups
                                     ? product.groups.most_row_tiles(tile_rows)
                                     : divide_up<std::int64_t>(product.groups.rows, tile_rows);
  const std::int64_t bands = divide_up(row_tiles, tallest_band);
  const int tiles = product.weights.tiles;
  Grid grid{.splits = Divisor{splits},
            .band = Divisor{divide_up(row_tiles, bands)},
            .column_tiles = Divisor{column_tiles},
            .tile_rows = tile_rows,
            .side_tiles = std::max(divide_up(divide_up(tiles, column_tiles), sides_of(lowered)),
                                   least_side_tiles),
            .tiles_each = tiles / column_tiles,
            .longer = tiles % column_tiles,
            .steps = divide_up(product.weights.depth, step_depth)};
  grid.row_quads_log =
      clamped_log2(sides_of(lowered) * grid.side_lines() / kernels::packed::quad, 0, 6);
  grid.block_steps = divide_up(grid.steps, splits);
  const std::int64_t blocks = bands * grid.band.value * column_tiles * splits;
  if (grid.block_steps * (splits - 1) >= grid.steps || blocks > int32_limit) return std::nullopt;
  grid.blocks = static_cast<int>(blocks);
  return grid;
}

void lay_out_shared_memory(MmaParams& params, int step_depth) {
  const int rows = params.grid.tile_rows;
  if (params.norm.is_present) {
    // A vector of padding puts the 8 rows of an ldmatrix in different banks.
    const int pitch = (2 * round_up(params.weights.depth, step_depth)) + 16;
    params.normalised = {rows, params.weights.depth, pitch, rows * pitch};
    params.ring_offset =
        round_up((rows * pitch) + params.norm.scale_bytes + params.norm.bias_bytes, 128);
  }
  const bool is_fine = params.weights.group.value % step_depth != 0;
  params.side_record_bytes =
      params.weights.record_bytes * (is_fine ? step_depth / packed_group_step : 1);
  params.warp_bytes = MmaParams::warp_code_bytes + (2 * params.side_record_bytes);
  params.x_offset = warps * params.warp_bytes;
  params.x_pitch = (2 * params.block_depth) + 16;
  params.stage_bytes =
      round_up(params.x_offset + (params.norm.is_present ? 0 : rows * params.x_pitch), 128);
  params.shared_bytes = params.ring_offset + (MmaParams::stages * params.stage_bytes);
  params.loop = is_fine ? Loop::fine : Loop::coarse;
  if (!params.x.is_vectors || params.weights.zeros > Zeros::codes) params.loop = Loop::general;
}

void add_mma_tilings(std::vector<MmaTiling>& all, const Lowered& product,
                     const DeviceTraits& device, int shared_bytes, int tile_rows, int k_warps_log,
                     int splits) {
  const int step_depth = MmaParams::step_depth(product.format.bits);
  MmaParams params;
  static_cast<Product&>(params) = product.product;
  params.norm = product.norm;
  params.k_warps_log = k_warps_log;
  params.block_depth = step_depth << k_warps_log;
  params.row_threads_log = kernels::block_threads_log - clamped_log2(tile_rows, 0, 5);
  const int row_vectors = MmaParams::row_copies(tile_rows) << params.row_threads_log;
  if (!params.norm.is_present && params.block_depth > 8 * row_vectors) return;
  // Over half of the warps have some of k.
  if (k_warps_log > 0 && params.block_depth >= 2 * params.weights.depth) return;
  const int tiles = params.weights.tiles;
  const int fewest = divide_up(tiles, sides_of(product) * (warps >> k_warps_log));
  const int clusters = resident_blocks(device, splits) / splits;
  const bool has_pdl = device.architecture >= 90;
  const bool has_one_row_tile = !product.has_groups && tile_rows == params.groups.rows;
  const int even = has_one_row_tile ? std::min(round_up(fewest, clusters), tiles) : fewest;
  for (const bool is_even : {false, true}) {
    const std::optional<Grid> grid =
        grid_of(product, tile_rows, is_even ? even : fewest, 1, params.block_depth, splits);
    if (!grid || (is_even && even == fewest)) continue;
    params.grid = *grid;
    for (const bool is_alone : {false, true}) {
      if (is_alone && (!has_pdl || !has_one_row_tile || grid->blocks > clusters * splits)) continue;
      lay_out_shared_memory(params, step_depth);
      if (is_alone) {
        params.shared_bytes = std::max(params.shared_bytes, kernels::hopper_sm_shared_bytes / 2);
      }
      // A block that is alone starts late, and its first step should not wait for a full ring.
      params.early_stages = is_alone ? 2 : MmaParams::stages - 1;
      if (params.shared_bytes <= shared_bytes) {
        all.push_back({params, is_even, is_alone, mma_seconds(product, params, device)});
      }
    }
  }
}

std::vector<MmaTiling> all_mma_tilings(const Lowered& product, const DeviceTraits& device,
                                       int shared_bytes) {
  std::vector<MmaTiling> all;
  const std::int64_t rows = product.product.groups.rows;
  for (int most = 8; most <= MmaParams::max_tile_rows && (most == 8 || most / 2 < rows);
       most *= 2) {
    for (int k_warps_log = 0; k_warps_log <= kernels::packed::warps_log; ++k_warps_log) {
      for (const int splits : split_counts) {
        if (splits > device.most_cluster_blocks) break;
        add_mma_tilings(all, product, device, shared_bytes,
                        static_cast<int>(std::min<std::int64_t>(most, rows)), k_warps_log, splits);
      }
    }
  }
  std::ranges::stable_sort(all, {}, &MmaTiling::seconds);
  return all;
}

/// The best tiling for a decoding step of a fixed size.
std::optional<MmaParams> model_for_invariance(Lowered product, const DeviceTraits& device,
                                              int shared_bytes) {
  constexpr int rows = 16;
  product.product.groups.rows = rows;
  // A piece of the columns sums as the whole would.
  product.product.weights.tiles +=
      static_cast<int>(product.format.tiles_before + product.format.tiles_after);
  for (const MmaTiling& tiling : all_mma_tilings(product, device, shared_bytes)) {
    if (tiling.params.grid.tile_rows == rows) return tiling.params;
  }
  return std::nullopt;
}

}  // namespace

std::string MmaTiling::name() const {
  return fmt::format("r{}w{}b{}{}{}", params.grid.tile_rows, 1 << params.k_warps_log,
                     params.grid.splits.value, is_even ? "e" : "", is_alone ? "a" : "");
}

std::string WgmmaTiling::name() const {
  return fmt::format("r{}t{}b{}", grid.tile_rows, grid.side_tiles, grid.splits.value);
}

std::vector<MmaTiling> mma_tilings(const Lowered& product, const DeviceTraits& device,
                                   int shared_bytes) {
  std::vector<MmaTiling> all = all_mma_tilings(product, device, shared_bytes);
  if (!product.is_invariant) return all;
  const std::optional<MmaParams> model = model_for_invariance(product, device, shared_bytes);
  std::erase_if(all, [&](const MmaTiling& one) {
    return !model || one.params.k_warps_log != model->k_warps_log ||
           one.params.grid.splits.value != model->grid.splits.value;
  });
  return all;
}

std::vector<WgmmaTiling> wgmma_tilings(const Lowered& product, const DeviceTraits& device) {
  std::vector<WgmmaTiling> all;
  for (const kernels::packed::WgmmaShape& shape : kernels::packed::wgmma_shapes) {
    if (shape.rows > 32 && shape.rows / 2 >= product.product.groups.rows) continue;
    // TMA's boxes are whole sides.
    const int column_tiles =
        divide_up(product.product.weights.tiles, sides_of(product) * shape.side_tiles);
    for (const int splits : split_counts) {
      const std::optional<Grid> grid =
          grid_of(product, shape.rows, column_tiles, shape.side_tiles, packed_block, splits);
      if (splits <= device.most_cluster_blocks && grid) {
        all.push_back({*grid, wgmma_seconds(product, shape, *grid, device)});
      }
    }
  }
  std::ranges::stable_sort(all, {}, &WgmmaTiling::seconds);
  return all;
}

}  // namespace gemmet::detail::cuda::packed

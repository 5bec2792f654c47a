#include "backends/cuda/packed/tiling.hpp"

#include <fmt/core.h>

#include <array>
#include <cmath>
#include <cstdlib>
#include <optional>

#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/common/shared_memory.hpp"

namespace gemmet::detail::cuda::packed {
namespace {

using kernels::Divisor;
using kernels::packed::Grid;
using kernels::packed::Loop;
using kernels::packed::MmaParams;
using kernels::packed::warps;

constexpr std::array split_counts{1, 2, 3, 4, 5, 6, 8};

/// Under uniform routing.
double occupied_groups(const Lowered& product) {
  const auto& [ends, count, rows] = product.product.groups;
  const auto groups = static_cast<double>(count);
  return count == 1 ? 1 : groups * -std::expm1(static_cast<double>(rows) * std::log1p(-1 / groups));
}

/// The blocks that are likely to have rows.
double busy_blocks(const Lowered& product, const Grid& grid) {
  const double tiles = likely_rows(product) / grid.tile_rows;
  return occupied_groups(product) *
         (product.has_groups ? std::max(tiles + 0.5, 1.0) : std::ceil(tiles)) *
         static_cast<double>(grid.column_tiles.value * grid.splits.value);
}

double dram_seconds(const Lowered& product, const DeviceTraits& device) {
  return occupied_groups(product) * static_cast<double>(product.format.bytes()) *
         (product.product.out.is_gated ? 2 : 1) / device.bytes_per_second;
}

/// Empty if a block would have none of k, or if there are too many.
std::optional<Grid> grid_of(const Lowered& lowered, int tile_rows, int side_tiles, int step_depth,
                            int splits) {
  constexpr std::int64_t tallest_band = 8;
  const Product& product = lowered.product;
  const std::int64_t row_tiles = lowered.has_groups
                                     ? product.groups.most_row_tiles(tile_rows)
                                     : divide_up<std::int64_t>(product.groups.rows, tile_rows);
  const std::int64_t bands = divide_up(row_tiles, tallest_band);
  Grid grid{.splits = Divisor{splits},
            .band = Divisor{divide_up(row_tiles, bands)},
            .column_tiles = Divisor{divide_up(product.weights.tiles,
                                              side_tiles * (product.out.is_gated ? 1 : 2))},
            .tile_rows = tile_rows,
            .side_tiles = side_tiles,
            .steps = divide_up(product.weights.depth, step_depth)};
  grid.block_steps = divide_up(grid.steps, splits);
  const std::int64_t blocks = bands * grid.band.value * grid.column_tiles.value * splits;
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

double seconds_of(const Lowered& product, const MmaParams& params, const DeviceTraits& device) {
  const Grid& grid = params.grid;
  const double blocks = busy_blocks(product, grid);
  const double turns = std::ceil(blocks / device.multiprocessors);
  const double row_tiles = divide_up(grid.tile_rows, 8);
  const double step = std::max(3.8e-7 + (4e-8 * row_tiles), params.stage_bytes / 62e9);
  const double end = 3e-7 + (grid.splits.value > 1 ? 5e-7 : 0) + (1e-8 * grid.tile_rows);
  return std::max(dram_seconds(product, device), turns * grid.block_steps * step) +
         (0.2 * turns * grid.block_steps * step) + (turns * end);
}

int knob(const char* name, int usual) {
  const char* const text = std::getenv(name);
  return text != nullptr ? std::atoi(text) : usual;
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
  params.prefetched_steps = product.has_groups ? 0 : knob("PF", 2);
  params.lead = knob("LEAD", MmaParams::stages);
  const int row_vectors = MmaParams::row_copies(tile_rows) << params.row_threads_log;
  if (!params.norm.is_present && params.block_depth > 8 * row_vectors) return;
  // Over half of the warps have some of k.
  if (k_warps_log > 0 && params.block_depth >= 2 * params.weights.depth) return;
  const int most_tiles = warps >> k_warps_log;
  for (int side_tiles = most_tiles; 4 * side_tiles >= 3 * most_tiles; --side_tiles) {
    const std::optional<Grid> grid =
        grid_of(product, tile_rows, side_tiles, params.block_depth, splits);
    if (!grid) continue;
    params.grid = *grid;
    lay_out_shared_memory(params, step_depth);
    if (knob("ALONE", 0) != 0) params.shared_bytes = std::max(params.shared_bytes, 116 * 1024);
    if (knob("ALONE", 0) == 2) params.shared_bytes = std::max(params.shared_bytes, 80 * 1024);
    if (params.shared_bytes <= shared_bytes)
      all.push_back({params, seconds_of(product, params, device)});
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
  for (const MmaTiling& tiling : all_mma_tilings(product, device, shared_bytes)) {
    if (tiling.params.grid.tile_rows == rows) return tiling.params;
  }
  return std::nullopt;
}

}  // namespace

double likely_rows(const Lowered& product) {
  return static_cast<double>(product.product.groups.rows) / occupied_groups(product);
}

std::string MmaTiling::name() const {
  return fmt::format("r{}t{}w{}b{}", params.grid.tile_rows, params.grid.side_tiles,
                     1 << params.k_warps_log, params.grid.splits.value);
}

std::string WgmmaTiling::name() const {
  return fmt::format("r{}b{}", grid.tile_rows, grid.splits.value);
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
  for (const int tile_rows : {128, 64}) {
    for (const int splits : split_counts) {
      const std::optional<Grid> grid = grid_of(product, tile_rows, warps, packed_block, splits);
      if (splits > device.most_cluster_blocks || !grid) continue;
      // Larger clusters leave some SMs of each GPC over.
      const int resident =
          std::max(device.multiprocessors * (splits > 2 ? 9 : 11) / 11 / splits, 1) * splits;
      const double waves = std::ceil(busy_blocks(product, *grid) / resident);
      const double step = tile_rows == 128 ? 6.4e-7 : 3.8e-7;
      const double ends = 2e-6 + (tile_rows * (splits > 1 ? 2.5e-8 : 2e-8));
      all.push_back(
          {*grid, std::max(waves * grid->block_steps * step, dram_seconds(product, device)) +
                      (waves * ends)});
    }
  }
  std::ranges::stable_sort(all, {}, &WgmmaTiling::seconds);
  return all;
}

}  // namespace gemmet::detail::cuda::packed

#include "backends/cuda/packed/cost.hpp"

#include <cmath>

#include "backends/cuda/common/shared_memory.hpp"

namespace gemmet::detail::cuda::packed {
namespace {

using kernels::packed::Grid;

constexpr double microsecond = 1e-6;

/// Under uniform routing.
double occupied_groups(const Lowered& product) {
  const auto& [ends, count, rows] = product.product.groups;
  const auto groups = static_cast<double>(count);
  return count == 1 ? 1 : groups * -std::expm1(static_cast<double>(rows) * std::log1p(-1 / groups));
}

/// The blocks that are likely to have rows, for each SM.
double blocks_per_sm(const Lowered& product, const Grid& grid, const DeviceTraits& device) {
  const double groups = occupied_groups(product);
  const double tiles = static_cast<double>(product.product.groups.rows) / groups / grid.tile_rows;
  const double row_tiles =
      product.has_groups ? groups * std::max(tiles + 0.5, 1.0) : std::ceil(tiles);
  return row_tiles * static_cast<double>(grid.column_tiles.value * grid.splits.value) /
         resident_blocks(device, static_cast<int>(grid.splits.value));
}

/// The SMs' time and DRAM's overlap, but not wholly.
double with_dram(double seconds, const Lowered& product, const DeviceTraits& device) {
  const std::int64_t bytes = product.product.weights.tiles * (product.format.tile_code_bytes() +
                                                              product.format.tile_record_bytes());
  const double dram = occupied_groups(product) * static_cast<double>(bytes) *
                      (product.product.out.is_gated ? 2 : 1) / device.bytes_per_second;
  return std::sqrt(std::hypot(seconds * seconds, dram * dram));
}

}  // namespace

int resident_blocks(const DeviceTraits& device, int splits) {
  const int lost_tenths = (splits > 2 ? 1 : 0) + (splits > 4 ? 1 : 0);
  return std::max(device.multiprocessors * (10 - lost_tenths) / 10 / splits, 1) * splits;
}

double mma_seconds(const Lowered& product, const kernels::packed::MmaParams& params,
                   const DeviceTraits& device) {
  const Grid& grid = params.grid;
  const bool is_alone =
      2 * (params.shared_bytes + kernels::reserved_shared_bytes) > kernels::hopper_sm_shared_bytes;
  double blocks = std::ceil(blocks_per_sm(product, grid, device));
  // Blocks that launch early land wherever there is room, so in a chain some SMs get two, and
  // their loads hold up the kernel before.
  const bool crowds = product.is_chained && !is_alone;
  if (crowds) blocks = std::max(blocks, 2.0);
  const bool overlaps = !is_alone && blocks > 1;

  const int warps = grid.side_tiles << params.k_warps_log;
  const int row_tiles = grid.tile_rows > 16 ? 4 : (grid.tile_rows + 7) / 8;
  const double row_bytes = params.norm.is_present ? 0 : 2.0 * grid.tile_rows * params.block_depth;
  const double step = (0.282 + (0.219 * row_tiles) + (1.5e-5 * row_bytes)) *
                      (warps <= 4 ? 0.606 : 1) * (product.format.bits == 8 ? 0.7 : 1) *
                      (overlaps ? 0.793 : 1);
  const auto splits = static_cast<double>(grid.splits.value);
  const double ends = 0.445 + (splits > 1 ? 0.679 : 0) + (6e-4 * grid.tile_rows * warps);
  const double busy = (blocks * ((grid.block_steps * step) + 1.18)) +
                      (std::ceil(overlaps ? blocks / 2 : blocks) * ends);
  const double start =
      0.45 + (0.1 * splits) + (is_alone ? 0.37 : 0) + (!is_alone && blocks == 1 ? 0.2 : 0);
  return with_dram(busy * microsecond, product, device) +
         ((start + (crowds ? 2.5 : 0)) * microsecond);
}

double wgmma_seconds(const Lowered& product, const kernels::packed::WgmmaShape& shape,
                     const Grid& grid, const DeviceTraits& device) {
  const double blocks = std::ceil(blocks_per_sm(product, grid, device));
  const auto rows =
      static_cast<double>(std::min<std::int64_t>(shape.rows, product.product.groups.rows));
  const double ends = 0.96 + (3.85e-3 * rows * shape.side_tiles) +
                      (0.7 * static_cast<double>(grid.splits.value - 1));
  const double busy =
      (blocks * grid.block_steps * shape.step) + (std::ceil(blocks / shape.blocks_per_sm) * ends);
  return with_dram(busy * microsecond, product, device);
}

}  // namespace gemmet::detail::cuda::packed

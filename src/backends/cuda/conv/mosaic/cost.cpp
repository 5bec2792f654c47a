#include "backends/cuda/conv/mosaic/cost.hpp"

#include <algorithm>
#include <cmath>

#include "core/integers.hpp"

// The figures are an SM's cycles, fitted to the order of many tilings' times on an H100.

namespace gemmet::detail::cuda::mosaic {
namespace {

using kernels::mosaic::Image;
using kernels::mosaic::Tiled;

int results_of(const Layer& layer) {
  return layer.results.writes_y && layer.results.sums_weights ? 2 : 1;
}

bool is_f32(const Image& image) { return image.place_bytes > 0; }

/// A warp's products, beside those of unpaired 16-bit columns.
double slowness_of(const Layer& layer) {
  if (layer.shape.is_strict) return 37;
  if (layer.shape.is_paired) return 1.3;
  return layer.params.dtype == DType::f32 ? 5 : 1;
}

/// Of one row of a tile. A slice's channels move slower if they are not whole sectors or lines.
double weighted_bytes(const Image& image) {
  const auto channels = static_cast<int>(image.octets.value) * (8 >> image.pairing);
  const int run = channels * (is_f32(image) ? 4 : 2);
  const bool is_whole = image.is_planar || channels >= image.channels;
  const double wasted = 0.4 + (run % 32 != 0 ? 24 : 0) + (run % 128 != 0 ? 35 : 0);
  return run * static_cast<double>(image.tile_columns.value) * density_of(image.rows) *
         density_of(image.columns) * (is_whole ? 1 : 1 + (wasted / run));
}

/// For a row of one block. Narrow tiles of planes have short runs, and write parts of sectors.
double memory_cycles(const Layer& layer, const Tiled& block, double resident) {
  const double narrowness = 32.0 / static_cast<double>(block.y.tile_columns.value);
  const double of_stores = block.y.is_planar && layer.results.writes_y ? 1.28 * narrowness : 0;
  const double bytes = (block.row_stride * weighted_bytes(block.x)) +
                       (weighted_bytes(block.y) * (results_of(layer) + of_stores));
  return bytes / 20.3 * (1 + (0.0865 * resident) + (block.x.is_planar ? 0.367 * narrowness : 0));
}

/// The same of instructions. A block's warps run in step, so only other blocks' overlap them.
double issue_cycles(const Layer& layer, const Tiled& block, double resident, int mmas) {
  const auto moving = [](const Image& image) {
    return divide_up(image.slots, 32) * (image.has_vectors ? 3.27 : (is_f32(image) ? 18 : 10.5));
  };
  // The busiest of the SM's four schedulers decides.
  const double warps = 4 * std::ceil(resident * block.threads / 128) / resident;
  const double of_warp =
      (0.768 + (0.0836 * mmas) + (0.495 * layer.shape.units)) * slowness_of(layer);
  return ((results_of(layer) * warps * of_warp) + (block.row_stride * moving(block.x)) +
          (results_of(layer) * moving(block.y))) *
         (1 + ((is_f32(block.x) ? 0.6 : 2.7) / resident));
}

/// A row's time on an idle SM. Each pass of a gather waits for memory.
double latency_cycles(const Tiled& block, double mmas) {
  const auto gathers = [&](const Image& image) {
    return image.has_vectors ? 0 : divide_up(image.slots, block.threads);
  };
  return 409 + (0.674 * mmas) +
         ((is_f32(block.x) ? 133.0 : 273.0) *
          ((block.row_stride * gathers(block.x)) + gathers(block.y)));
}

}  // namespace

double estimated_seconds(const Layer& layer, const Tiled& block, int resident, const Grid& grid,
                         const DeviceTraits& device) {
  constexpr double cycles_per_second = 1.755e9;
  const kernels::mosaic::Shape& shape = layer.shape;
  const int mmas = shape.units * shape.rows * shape.octets;
  const double share = static_cast<double>(grid.blocks) / device.multiprocessors;
  const double blocks = std::ceil(share);
  const double together = std::min<double>(blocks, resident);
  const double waves = std::ceil(blocks / resident);
  const auto steps = static_cast<double>(
      round_up<std::int64_t>(grid.band_rows + shape.rows - 1, kernels::mosaic::stage_rows));

  // The three limits overlap only in part.
  double sum = 0;
  for (const double limit :
       {static_cast<double>(grid.band_rows) * share * memory_cycles(layer, block, together),
        steps * blocks * issue_cycles(layer, block, together, mmas),
        steps * waves * latency_cycles(block, mmas * slowness_of(layer))}) {
    sum += limit * limit * limit;
  }
  // A warp loads its weights first, or stores its sums last, which are then merged.
  const double ends = (2190 * waves) + (20.5 * blocks * block.threads / 32 * mmas);
  const double partials = static_cast<double>(grid.splits) * block.y.channels *
                          block.group_channels * block.row_taps * block.column_taps;
  return (std::cbrt(sum) + ends + (0.002 * partials)) / cycles_per_second;
}

}  // namespace gemmet::detail::cuda::mosaic

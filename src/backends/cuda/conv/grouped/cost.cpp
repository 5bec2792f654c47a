// A block fills its pipeline, takes its tiles at the pace of the slower of its loads and its MMAs,
// and drains. The constants are in cycles, and were fitted to timings of every tiling.

#include "backends/cuda/conv/grouped/cost.hpp"

#include <algorithm>
#include <cmath>

#include "core/integers.hpp"

namespace gemmet::detail::cuda::kernels::grouped {
namespace {

constexpr double launch = 1400;
constexpr double launch_per_warp = 58;
constexpr double filter_byte = 0.075;
constexpr double filter_copy = 170;
constexpr double filter_gather = 1500;

// An SM's throughput.
constexpr double mma = 2.1;
constexpr double mma_by_fmas = 9.5;
constexpr double shared_wavefront = 1.3;
constexpr double tf32_rounding = 0.25;
constexpr double store_vector = 18;
constexpr double store_pixels = 28;
constexpr double store_any = 150;

// One warp's latency.
constexpr double own_mma = 6.9;
constexpr double own_mma_by_fmas = 45;
constexpr double own_wavefront = 3.5;
constexpr double own_store = 3.8;
constexpr double own_tile = 680;
constexpr double own_copy = 55;
constexpr double own_gather = 1400;
constexpr double load_latency = 700;

// A byte through memory with all SMs busy, one that the L2 cache holds, and what each contiguous
// run of bytes costs beyond its own.
constexpr double memory_byte = 0.059;
constexpr double cached_byte = 0.046;
constexpr double run_bytes = 19;
constexpr double planar_run_bytes = 66;
/// The part of the loads' time that MMAs cannot overlap, if the same warps issue both.
constexpr double shared_issue = 0.47;

constexpr double cycles_per_second = 1.755e9;

/// The larger of two limits, and a little more if the other is close.
double slower_of(double first, double second) {
  return std::cbrt((first * first * first) + (second * second * second));
}

template <class Integer>
double ratio_up(Integer value, std::int64_t divisor) {
  return static_cast<double>(divide_up<std::int64_t>(value, divisor));
}

/// For one tile in each of an SM's `blocks`.
double consumer_cycles(const Tiling& tiling, const Params& params, double blocks) {
  const Conv& conv = params.conv;
  const double row_tiles = tiling.warp_pixels / 16.0;
  const double tiles =
      params.slice_groups > 1 ? column_tiles : std::max(ratio_up(params.part_filters, 8), 2.0);
  const double steps = params.k_vectors / 2.0;
  const double pixel_loads =
      steps * params.slice_groups * (params.slides ? (row_tiles + 2) / 3 : row_tiles);
  const double mmas = steps * row_tiles * tiles;
  const double wavefronts =
      conv.is_strict
          ? 8 * (pixel_loads + (steps * tiles))
          : (pixel_loads * (conv.element_bytes == 4 ? 4 + tf32_rounding : 4)) + (2 * steps * tiles);
  const double plain_store = conv.stores_along_filters ? store_vector : store_pixels;
  const double stores =
      row_tiles * conv.element_bytes * (conv.has_plain_epilogue ? plain_store : store_any);
  const double warps = blocks * tiling.warp_columns *
                       ratio_up(params.tiles.width.value * params.tiles.height, tiling.warp_pixels);
  // Each of an SM's four schedulers has a tensor core.
  const double throughput =
      slower_of(4 * std::ceil(warps / 4) * mmas * (conv.is_strict ? mma_by_fmas : mma),
                warps * ((wavefronts * shared_wavefront) + stores));
  return slower_of(throughput, (mmas * (conv.is_strict ? own_mma_by_fmas : own_mma)) +
                                   (wavefronts * own_wavefront) + (stores * own_store) + own_tile);
}

/// For a warp to issue its part of a patch.
double producer_cycles(const Params& params) {
  const Tiles& tiles = params.tiles;
  const Sweep& sweep = params.patch_sweep;
  if (params.conv.copy_bytes != 0) {
    return own_copy * ratio_up(sweep.width.value, sweep.threads) *
           (ratio_up(tiles.patch_height, sweep.step) + 2);
  }
  const int batch_bytes = params.conv.gathers_words ? 32 * params.conv.element_bytes : 64;
  return own_gather * ratio_up(tiles.patch_height * tiles.row_gathers.value, sweep.threads) *
         ratio_up(params.shared.pixel_bytes, batch_bytes);
}

/// For one tile in each of the grid's blocks, of which the busiest SM has `blocks`.
double memory_cycles(const Params& params, double blocks, const Machine& machine) {
  const Conv& conv = params.conv;
  const Tiles& tiles = params.tiles;
  const auto width = static_cast<double>(tiles.width.value);
  const double out_bytes = conv.element_bytes * params.slab_filters;
  const double in_bytes = conv.element_bytes * conv.channels * params.slab_groups;
  const double patch = in_bytes * tiles.patch_width * tiles.patch_height;
  const double out = out_bytes * width * tiles.height;
  // The halo, and a group's other parts, find their bytes in the L2 cache.
  const double fresh =
      std::min(patch, in_bytes * width * tiles.height * conv.rows.stride * conv.columns.stride) *
      params.slab_filters / (params.slab_groups * conv.filters);
  double runs = 0;
  if (conv.stores_along_filters) {
    runs = params.slabs.value > 1 ? run_bytes * ((fresh / in_bytes) + (out / out_bytes)) : 0;
  } else if (tiles.across.value > 1) {
    runs = planar_run_bytes * ((patch / tiles.patch_width) + (out / width)) / conv.element_bytes;
  }
  const double busy =
      static_cast<double>(params.slab_blocks * params.slabs.value) / machine.multiprocessors;
  return slower_of(busy * (fresh + out + runs) * memory_byte, blocks * (patch + out) * cached_byte);
}

}  // namespace

double estimated_seconds(const Tiling& tiling, const Params& params, const Machine& machine) {
  const double blocks = ratio_up(params.slab_blocks * params.slabs.value, machine.multiprocessors);
  const double turns = ratio_up(params.tiles.count, params.slab_blocks);
  const double consumer = consumer_cycles(tiling, params, blocks);
  const double producer = producer_cycles(params);
  const double memory = memory_cycles(params, blocks, machine);

  const double filter_rounds =
      ratio_up(params.slab_filters * params.k_vectors, params.filter_sweep.threads);
  const double filter_issue = params.conv.filter_load == FilterLoad::gather
                                  ? std::ceil(filter_rounds / 4) * filter_gather
                                  : filter_rounds * filter_copy;
  const bool has_producers = tiling.producer_warps > 0;
  const double first_issue =
      has_producers ? slower_of(filter_issue, producer) : filter_issue + producer;
  const double fill =
      slower_of(first_issue + load_latency,
                memory + (blocks * params.slab_filters * params.shared.filter_pitch * filter_byte));

  const double load = slower_of(producer + load_latency, memory);
  double turn = slower_of(consumer + (has_producers ? 0 : shared_issue * producer), load);
  // With one stage, only other blocks hide the load.
  if (tiling.stages == 1) turn += (consumer + load - turn) / blocks;
  const double warps = blocks * (params.consumer_warps() + tiling.producer_warps);
  return (launch + (warps * launch_per_warp) + fill + ((turns - 1) * turn) + consumer) /
         cycles_per_second;
}

}  // namespace gemmet::detail::cuda::kernels::grouped

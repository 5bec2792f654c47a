#include "backends/cuda/conv/mosaic/tiling.hpp"

#include <fmt/core.h>

#include <bit>
#include <numeric>

#include "backends/cuda/common/shared_memory.hpp"
#include "backends/cuda/conv/geometry.hpp"
#include "backends/cuda/conv/mosaic/cost.hpp"

namespace gemmet::detail::cuda::mosaic {
namespace {

using kernels::Divisor;
using kernels::mosaic::Axis;
using kernels::mosaic::Image;
using kernels::mosaic::stage_rows;
using kernels::mosaic::strip_places;
using kernels::mosaic::Tiled;

int size_of(const Divisor& divisor) { return narrow(divisor.value); }

/// Of y's mosaic, which ends with its last image.
int extent_of(const Axis& axis, int images) {
  const int phases = size_of(axis.phases);
  return (((images * phases) - 1) * size_of(axis.period)) + divide_up(axis.size, phases);
}

int jobs_of(const Layer& layer, int bundles) {
  return divide_up(bundles * layer.bundle_jobs(), parts_of(layer, bundles));
}

/// A warp reads 4 places of 8 channels at once. An odd multiple of either puts each in its own
/// bank.
void pad_words(Image& image, int places, int octets) {
  image.place_bytes = image.is_planar ? 4 : 32 * (octets | 1);
  image.channel_bytes = image.is_planar ? 16 * (divide_up(places, 4) | 1) : 4;
  image.row_bytes = round_up(image.is_planar ? kernels::mosaic::octet * octets * image.channel_bytes
                                             : places * image.place_bytes,
                             128);
  if (image.has_vectors) image.slots *= 2;
}

/// Lays out a row of the tile, and appends its table to shared memory.
void tile_image(Image& image, DType dtype, int bundles, int columns, int& shared_bytes) {
  const int octets = bundles * size_of(image.bundle_octets);
  const int phases = size_of(image.column_phases);
  const int swizzled = std::gcd(octets, 8);
  image.octets = Divisor{octets};
  image.tile_columns = Divisor{columns};
  image.phase_pitch = divide_up(columns >> image.pairing, phases);
  image.swizzle_mask = swizzled - 1;
  image.swizzle_shift = 3 - std::countr_zero(static_cast<unsigned>(swizzled));
  image.slots = columns * octets;
  image.row_bytes = round_up(16 * phases * image.phase_pitch * octets, 128);
  if (dtype == DType::f32) pad_words(image, phases * image.phase_pitch, octets);
  image.table_offset = shared_bytes;
  shared_bytes += round_up(8 * image.slots, 128);
}

/// What depends on a block's size alone. `shared_bytes` has only the tables.
Tiled block_params(const Layer& layer, int bundles, int strips) {
  Tiled params = layer.params;
  const int places = strips * strip_places;
  const int pairing = params.x.pairing;
  const int columns = places << pairing;
  const int x_places = ((places - 1) * size_of(params.x.column_phases)) +
                       ((size_of(params.filter_places) - 1) * params.column_dilation) + 1;
  tile_image(params.x, params.dtype, bundles, x_places << pairing, params.shared_bytes);
  tile_image(params.y, params.dtype, bundles, columns, params.shared_bytes);
  params.slices = Divisor{divide_up(layer.bundles, bundles)};
  params.jobs = Divisor{jobs_of(layer, bundles)};
  params.strips = strips;
  params.threads = 32 * strips * size_of(params.jobs);
  return params;
}

/// The bytes of x's stages and of y's. Results have two, and then come any that are loaded.
std::pair<std::int64_t, std::int64_t> stage_bytes(const Layer& layer, const Tiled& block,
                                                  std::int64_t stages) {
  return {stages * stage_rows * block.row_stride * block.x.row_bytes,
          ((layer.results.writes_y ? 2 : 0) + (layer.results.sums_weights ? stages : 0)) *
              stage_rows * block.y.row_bytes};
}

/// The most that fit, or 0. Only cp.async gains by more than two.
int stages_for(const Layer& layer, const Tiled& block, int resident, const Limits& limits) {
  const int room = ((limits.shared_bytes + kernels::reserved_shared_bytes) / resident) -
                   kernels::reserved_shared_bytes;
  const bool is_async = block.x.has_vectors || block.dtype == DType::f32;
  for (int stages = is_async ? kernels::mosaic::most_stages : 2; stages >= 2; --stages) {
    const auto [x, y] = stage_bytes(layer, block, stages);
    if (block.shared_bytes + x + y <= room) return stages;
  }
  return 0;
}

/// Fills in the mosaic that takes the least time.
void arrange(Tiling& tiling, const Layer& layer, const Tiled& block, const DeviceTraits& device,
             const Limits& limits) {
  constexpr int most_across = 256;
  const std::int64_t slice_blocks =
      block.slices.value * parts_of(layer, tiling.bundles) * layer.passes;
  for (int across = 1; across <= std::min(layer.images, most_across); ++across) {
    if (layer.images % across != 0) continue;
    const std::int64_t tiles =
        divide_up(extent_of(block.y.columns, across), size_of(block.y.tile_columns));
    const std::int64_t rows = extent_of(block.y.rows, layer.images / across);
    const std::int64_t band_splits = (tiles * tiling.strips) << block.y.pairing;
    const std::int64_t most_bands = std::min(rows, limits.splits / band_splits);
    if (most_bands == 0 || slice_blocks * tiles > int32_limit) continue;
    const std::int64_t slots = std::int64_t{tiling.resident} * device.multiprocessors;
    const std::int64_t band_rows =
        divide_up(rows, std::clamp<std::int64_t>(slots / (slice_blocks * tiles), 1, most_bands));
    const std::int64_t bands = divide_up(rows, band_rows);
    const Grid grid{.blocks = slice_blocks * tiles * bands,
                    .band_rows = band_rows,
                    .splits = layer.results.sums_weights ? bands * band_splits : 0};
    const double seconds = estimated_seconds(layer, block, tiling.resident, grid, device);
    if (tiling.seconds > 0 && seconds >= tiling.seconds) continue;
    tiling.across = across;
    tiling.bands = narrow(bands);
    tiling.seconds = seconds;
  }
}

}  // namespace

std::string Tiling::name() const { return fmt::format("{}x{}x{}", bundles, strips, resident); }

int parts_of(const Layer& layer, int bundles) {
  return divide_up(bundles * layer.bundle_jobs(), layer.shape.resident_warps);
}

std::vector<Tiling> tilings_for(const Layer& layer, const DeviceTraits& device,
                                const Limits& limits) {
  constexpr int most_resident = 8;
  const int most_warps = layer.shape.resident_warps;
  if (layer.results.writes_y && layer.bundle_jobs() > most_warps) return {};
  const int most_bundles = std::clamp(most_warps / layer.bundle_jobs(), 1, layer.bundles);
  std::vector<Tiling> tilings;
  for (int bundles = 1; bundles <= most_bundles; ++bundles) {
    // A narrower slice would do, in as many blocks.
    if (divide_up(layer.bundles, divide_up(layer.bundles, bundles)) < bundles) continue;
    const int jobs = jobs_of(layer, bundles);
    for (int strips = 1; strips * jobs <= most_warps && strips <= 8; ++strips) {
      const Tiled block = block_params(layer, bundles, strips);
      const int most = std::min(most_warps / (strips * jobs), most_resident);
      for (int resident = 1; resident <= most; ++resident) {
        Tiling tiling{bundles, strips, resident};
        tiling.stages = stages_for(layer, block, resident, limits);
        if (tiling.stages > 0) arrange(tiling, layer, block, device, limits);
        if (tiling.seconds > 0) tilings.push_back(tiling);
      }
    }
  }
  std::ranges::stable_sort(tilings, {}, &Tiling::seconds);
  return tilings;
}

Tiled params_for(const Layer& layer, const Tiling& tiling) {
  Tiled params = block_params(layer, tiling.bundles, tiling.strips);
  const int down = layer.images / tiling.across;
  for (Image* const image : {&params.x, &params.y}) {
    image->columns.images = tiling.across;
    image->rows.images = down;
    image->rows.image_stride *= down > 1 ? tiling.across : 0;
  }
  const auto [x_bytes, y_bytes] = stage_bytes(layer, params, tiling.stages);
  params.x.stages_offset = params.shared_bytes;
  params.y.stages_offset = params.shared_bytes + narrow(x_bytes);
  params.shared_bytes += narrow(x_bytes + y_bytes);
  params.stages = tiling.stages;
  params.column_tiles = Divisor{
      divide_up(extent_of(params.y.columns, tiling.across), size_of(params.y.tile_columns))};
  params.rows = extent_of(params.y.rows, down);
  params.band_rows = divide_up(params.rows, tiling.bands);
  params.blocks = layer.passes * parts_of(layer, tiling.bundles) * size_of(params.slices) *
                  size_of(params.column_tiles) * tiling.bands;
  return params;
}

}  // namespace gemmet::detail::cuda::mosaic

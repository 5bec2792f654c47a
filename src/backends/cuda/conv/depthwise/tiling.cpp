#include "backends/cuda/conv/depthwise/tiling.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "core/integers.hpp"

namespace gemmet::detail::cuda::depthwise {
namespace {

using kernels::ConvAxis;
using kernels::ConvStrides;
using kernels::Divisor;
using kernels::depthwise::Params;
using kernels::depthwise::quad;
using kernels::depthwise::Staging;

constexpr int filter_quad_bytes = quad * sizeof(float);

template <int... Values>
std::vector<int> listed(std::integer_sequence<int, Values...> /*values*/) {
  return {Values...};
}

int outputs_per_phase(const ConvAxis& axis) { return divide_up(axis.outputs, axis.dilation); }

int patch_for(const ConvAxis& axis, int tile, int tap_gap = 1) {
  return ((tile - 1) * axis.stride) + ((axis.taps - 1) * tap_gap) + 1;
}

int tiles_along(const ConvAxis& axis, int tile) {
  return divide_up(outputs_per_phase(axis), tile) * std::min(axis.dilation, axis.outputs);
}

/// The tile sizes, in multiples of `unit`, that cut `count` evenly into tiles of at most a power of
/// two between `least` and `most`.
std::vector<int> even_cuts(int count, int unit, int least, int most) {
  std::vector<int> sizes;
  for (int limit = least; limit <= most; limit *= 2) {
    const int size = round_up(divide_up(count, divide_up(count, limit)), unit);
    if (sizes.empty() || size != sizes.back()) sizes.push_back(size);
  }
  return sizes;
}

/// The most channels, up to `limit`, that one aligned access to the selected operand can take.
int channel_width(const Layer& layer, int ConvStrides::* operand, int limit) {
  if (layer.channel_strides.*operand != 1) return 1;
  for (const int multiple :
       {layer.alignments.*operand, layer.channels, layer.image_strides.*operand,
        layer.rows.strides.*operand, layer.columns.strides.*operand}) {
    limit = std::gcd(limit, multiple);
  }
  return limit;
}

int copy_bytes_for(const Layer& layer) {
  const int bytes = channel_width(layer, &ConvStrides::x, layer.per_vector()) * layer.element_bytes;
  return layer.is_planar() || layer.multiplier > 1 || bytes < 4 ? 0 : bytes;
}

/// Whether planes of 16-bit elements can be read as aligned words.
bool has_pairs(const Layer& layer) {
  return layer.is_planar() && layer.element_bytes == 2 && layer.columns.strides.x == 1 &&
         (layer.alignments.x | layer.columns.size | layer.rows.strides.x | layer.channel_strides.x |
          layer.image_strides.x) %
                 2 ==
             0;
}

kernels::depthwise::TiledAxis tiled(const ConvAxis& axis, int tile, int patch) {
  kernels::depthwise::TiledAxis result;
  static_cast<ConvAxis&>(result) = axis;
  result.phases = Divisor{axis.dilation};
  result.tiles = Divisor{tiles_along(axis, tile)};
  result.tile = tile;
  result.patch = patch;
  return result;
}

/// Lays the patch out as [quad][row][column] for planes, and else as [row][column][quad].
void lay_patch_out(const Layer& layer, const Tiling& tiling, int extra, Params& params) {
  const bool is_planar = layer.is_planar();
  params.columns.pitch = is_planar ? 1 : tiling.quads;
  params.rows.pitch = (params.columns.patch * params.columns.pitch) + extra;
  const int plane = params.rows.patch * params.rows.pitch;
  params.quad_pitch = is_planar ? plane : 1;
  params.patch_vectors =
      divide_up(plane * (is_planar ? tiling.quads : 1) * quad, layer.per_vector());
}

/// The passes through shared memory's banks that the first items' loads of one input take.
int bank_passes(const Layer& layer, const Tiling& tiling, const Params& params) {
  constexpr int sampled_items = 64;
  const int group = 128 / (quad * layer.element_bytes);
  const int inner = layer.is_planar() ? tiling.runs : tiling.quads;
  const int items = std::min(params.items, sampled_items);
  int passes = 0;
  for (int first = 0; first < items; first += group) {
    std::array<int, 16> uses{};
    for (int item = first; item < std::min(first + group, items); ++item) {
      const int outer = item / inner / tiling.rows;
      const int quad_index = layer.is_planar() ? outer : item % inner;
      const int column = (layer.is_planar() ? item % inner : outer) * tiling.run;
      ++uses[((quad_index * params.quad_pitch) +
              (item / inner % tiling.rows * layer.rows.stride * params.rows.pitch) +
              (column * layer.columns.stride * params.columns.pitch)) %
             group];
    }
    passes += std::ranges::max(uses);
  }
  return passes;
}

/// Pads the patch's rows, by a quarter at most, for the fewest bank conflicts.
void lay_patch_out(const Layer& layer, const Tiling& tiling, Params& params) {
  const int unit = layer.is_planar() ? 1 : layer.per_vector() / quad;
  lay_patch_out(layer, tiling, 0, params);
  const int most = std::min(15, params.rows.pitch / 4);
  std::pair best{bank_passes(layer, tiling, params), 0};
  for (int extra = unit; extra <= most; extra += unit) {
    lay_patch_out(layer, tiling, extra, params);
    best = std::min(best, {bank_passes(layer, tiling, params), extra});
  }
  lay_patch_out(layer, tiling, best.second, params);
}

void plan_channels_last(const Layer& layer, const Tiling& tiling, Params& params) {
  params.store_width = channel_width(layer, &ConvStrides::out, quad);
  params.has_quad_addends =
      params.store_width == quad &&
      (!layer.has_residual || channel_width(layer, &ConvStrides::residual, quad) == quad);
  if (params.store_width == 1) {
    Staging& staging = params.staging;
    staging.offset = params.shared_bytes;
    staging.segments = Divisor{params.columns.tile};
    staging.stores_per_segment = Divisor{std::int64_t{tiling.quads} * quad};
    staging.row_pitch = params.columns.tile * tiling.quads * quad;
    params.shared_bytes += tiling.rows * staging.row_pitch * layer.element_bytes;
  }
  const int bytes = copy_bytes_for(layer);
  if (bytes == 0) return;
  if (params.store_width == 2 && bytes <= 2 * layer.element_bytes) {
    params.quad_step = 2;
    params.pair_gap = 2 * tiling.quads;
  }
  const int per_pixel = tiling.quads * quad * layer.element_bytes / bytes;
  const int per_row = per_pixel * params.columns.patch;
  params.copy = {.bytes = bytes,
                 .per_pixel = Divisor{per_pixel},
                 .per_row = Divisor{per_row},
                 .rows = std::clamp(tiling.threads / per_row, 1, params.rows.patch)};
}

void plan_staging(const Layer& layer, const Tiling& tiling, Params& params) {
  const ConvAxis& rows = layer.rows;
  const ConvAxis& columns = layer.columns;
  const int row_pitch = std::min(params.columns.tile, outputs_per_phase(columns));
  const bool is_contiguous = columns.strides.out == 1;
  const bool joins_rows = is_contiguous && row_pitch == columns.outputs && rows.dilation == 1 &&
                          rows.strides.out == columns.outputs;
  const int segment = row_pitch * (joins_rows ? tiling.rows : 1);
  int width = is_contiguous ? layer.per_vector() : 1;
  for (const int multiple :
       {layer.alignments.out, layer.image_strides.out, layer.channel_strides.out, segment,
        joins_rows ? rows.outputs * columns.outputs
                   : std::gcd(columns.outputs, rows.strides.out)}) {
    width = std::gcd(width, multiple);
  }
  params.store_width = width;
  const bool joins_planes =
      joins_rows && tiling.rows == rows.outputs && layer.channel_strides.out == segment &&
      (layer.alignments.out | layer.image_strides.out | (layer.channels * segment)) %
              layer.per_vector() ==
          0;
  params.staging = {.offset = params.shared_bytes,
                    .row_pitch = row_pitch,
                    .plane_pitch = row_pitch * tiling.rows,
                    .joins_rows = joins_rows,
                    .joins_planes = joins_planes,
                    .segments = Divisor{joins_rows ? 1 : tiling.rows},
                    .stores_per_segment = Divisor{segment / width}};
  params.shared_bytes += tiling.quads * quad * params.staging.plane_pitch * layer.element_bytes;
}

kernels::depthwise::Prefetch plan_prefetch(const Layer& layer, const Tiling& tiling,
                                           const TileCounts& counts, int multiprocessors) {
  // A fraction of any L2, so that nothing is evicted before it is used.
  constexpr std::int64_t most_vectors_ahead = (12 << 20) / 16;
  const std::int64_t share = divide_up<std::int64_t>(layer.dense_vectors, counts.blocks);
  // The blocks that take a stretch of x in another order than its own.
  const bool rows_are_inner = layer.rows.strides.x < layer.channel_strides.x;
  const std::int64_t stretch =
      std::int64_t{counts.slices} * counts.column_tiles * (rows_are_inner ? counts.row_tiles : 1);
  // Half a wave further. More gains nothing, and slows layers that already run at DRAM's rate.
  const std::int64_t ahead =
      stretch + (std::int64_t{multiprocessors} * counts.resident_blocks(tiling.threads) / 2);
  if (share == 0 || ahead * share > most_vectors_ahead) return {};
  return {static_cast<int>(share), layer.dense_vectors, static_cast<int>(ahead)};
}

/// Adds a tile, if it fits, with each size of block that suits its items.
void add_block_sizes(const Layer& layer, Tiling tiling, std::vector<Tiling>& tilings) {
  // The rest is room for padding the rows.
  constexpr int most_shared_bytes = kernels::depthwise::most_shared_bytes * 3 / 4;
  constexpr int most_items_a_thread = 4;
  const TileCounts counts{layer, tiling};
  if (counts.shared_bytes > most_shared_bytes || counts.blocks > int32_limit) return;
  for (tiling.threads = 64; tiling.threads <= kernels::block_threads; tiling.threads *= 2) {
    if (counts.items > most_items_a_thread * tiling.threads) continue;
    tilings.push_back(tiling);
    if (2 * counts.items <= tiling.threads) return;
  }
}

}  // namespace

std::string Tiling::name() const {
  return fmt::format("c{}h{}w{}x{}t{}", quads * quad, rows, runs, run, threads);
}

TileCounts::TileCounts(const Layer& layer, const Tiling& tiling)
    : patch_rows(patch_for(layer.rows, tiling.rows)),
      patch_columns(patch_for(layer.columns, tiling.runs * tiling.run, layer.tap_gap)),
      inside_rows(std::min(patch_rows, divide_up(layer.rows.size, layer.rows.dilation))),
      inside_columns(
          std::min(patch_columns, divide_up(layer.columns.size, layer.columns.dilation))),
      pixels_per_load(has_pairs(layer) ? 2 : 1),
      loads_per_row(pixels_per_load == 2
                        ? std::min((inside_columns / 2) + 1, layer.columns.size / 2)
                        : inside_columns),
      copy_bytes(copy_bytes_for(layer)),
      out_columns(std::min(tiling.runs * tiling.run, outputs_per_phase(layer.columns))),
      row_tiles(tiles_along(layer.rows, tiling.rows)),
      column_tiles(tiles_along(layer.columns, tiling.runs * tiling.run)),
      slices(divide_up(layer.channels, tiling.quads * quad)),
      items(tiling.quads * tiling.rows * tiling.runs),
      blocks(std::int64_t{layer.images} * slices * row_tiles * column_tiles) {
  const std::int64_t inputs = std::int64_t{patch_rows} * patch_columns;
  const bool is_staged = layer.is_planar() || channel_width(layer, &ConvStrides::out, quad) == 1;
  const int staged = is_staged ? tiling.rows * tiling.runs * tiling.run : 0;
  const std::int64_t entries = (std::int64_t{layer.rows.taps} * layer.columns.taps) + 2;
  shared_bytes = tiling.quads *
                 (((inputs + staged) * quad * layer.element_bytes) + (entries * filter_quad_bytes));
}

int TileCounts::resident_blocks(int threads) const {
  constexpr std::int64_t shared_bytes_an_sm = 220 << 10;
  return static_cast<int>(std::min<std::int64_t>(kernels::depthwise::resident_threads / threads,
                                                 shared_bytes_an_sm / (shared_bytes + 1024)));
}

std::vector<Tiling> tilings_for(const Layer& layer) {
  const int quads = divide_up(layer.channels, quad);
  const int vector = layer.per_vector() / quad;
  // A channels-last tile takes whole 32-byte sectors of each pixel.
  const int unit = layer.is_planar() || quads <= vector ? vector : 2 * vector;
  std::vector<int> quad_counts = even_cuts(quads, unit, unit, 32);
  if (quads <= 32) quad_counts.back() = round_up(quads, vector);
  const std::vector<int> row_counts = even_cuts(outputs_per_phase(layer.rows), 1, 1, 64);

  std::vector<Tiling> tilings;
  for (const int run : layer.is_planar() ? listed(kernels::depthwise::PlanarRuns{})
                                         : listed(kernels::depthwise::ChannelsLastRuns{})) {
    for (const int runs : even_cuts(divide_up(outputs_per_phase(layer.columns), run), 1, 1, 128)) {
      for (const int rows : row_counts) {
        for (const int tile_quads : quad_counts) {
          add_block_sizes(layer, {.quads = tile_quads, .rows = rows, .runs = runs, .run = run},
                          tilings);
        }
      }
    }
  }
  return tilings;
}

Params params_for(const Layer& layer, const Tiling& tiling, int multiprocessors) {
  const TileCounts counts{layer, tiling};
  const int entries = (layer.rows.taps * layer.columns.taps) + (layer.has_bias ? 1 : 0);
  Params params;
  params.image_strides = layer.image_strides;
  params.channel_strides = layer.channel_strides;
  params.rows = tiled(layer.rows, tiling.rows, counts.patch_rows);
  params.columns = tiled(layer.columns, tiling.runs * tiling.run, counts.patch_columns);
  params.tap_gap = layer.tap_gap;
  params.channels = layer.channels;
  params.multiplier = Divisor{layer.multiplier};
  params.slices = Divisor{counts.slices};
  params.quads = Divisor{tiling.quads};
  params.vectors = Divisor{tiling.quads * quad / layer.per_vector()};
  params.gather = {
      .pixels = counts.pixels_per_load,
      .loads_per_row = Divisor{counts.loads_per_row},
      .rows = Divisor{counts.inside_rows},
      .count = counts.loads_per_row * counts.inside_rows * static_cast<int>(params.vectors.value)};
  params.prefetch = plan_prefetch(layer, tiling, counts, multiprocessors);
  params.tile_rows = Divisor{tiling.rows};
  params.runs = Divisor{tiling.runs};
  params.items = counts.items;
  params.filter_entries = Divisor{entries};
  params.filter_columns = Divisor{layer.columns.taps};
  // An odd pitch puts neighbouring quads' weights in different banks.
  params.filter_pitch = entries | 1;
  params.patch_offset = round_up(tiling.quads * params.filter_pitch * filter_quad_bytes, 128);
  lay_patch_out(layer, tiling, params);
  params.has_epilogue = layer.has_epilogue;
  params.blocks = static_cast<int>(counts.blocks);
  params.threads = tiling.threads;
  params.shared_bytes = params.patch_offset + (params.patch_vectors * 16);
  (layer.is_planar() ? plan_staging : plan_channels_last)(layer, tiling, params);
  return params;
}

}  // namespace gemmet::detail::cuda::depthwise

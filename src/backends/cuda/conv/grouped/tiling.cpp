#include "backends/cuda/conv/grouped/tiling.hpp"

#include <algorithm>
#include <limits>

#include "backends/cuda/common/shared_memory.hpp"
#include "backends/cuda/conv/grouped/cost.hpp"
#include "core/integers.hpp"
#include "families/window.hpp"

namespace gemmet::detail::cuda::kernels::grouped {
namespace {

using Size = std::int64_t;

constexpr int vector_size = 16;

/// Those that were the fastest, or nearly, for some layer.
constexpr Tiling all_tilings[] = {
    {32, 16, 2, 2, 4, 1},  {32, 16, 2, 2, 4, 3}, {32, 16, 3, 2, 4, 2}, {32, 16, 4, 1, 0, 1},
    {32, 16, 4, 2, 8, 2},  {32, 16, 7, 1, 0, 1}, {32, 32, 2, 1, 4, 1}, {32, 32, 2, 1, 4, 2},
    {32, 32, 2, 2, 4, 1},  {32, 32, 2, 2, 4, 2}, {32, 32, 2, 2, 8, 2}, {32, 32, 3, 1, 4, 2},
    {32, 32, 3, 1, 4, 3},  {32, 32, 4, 1, 4, 1}, {32, 32, 4, 1, 4, 2}, {32, 32, 4, 1, 8, 2},
    {32, 32, 4, 1, 8, 3},  {32, 32, 4, 2, 8, 2}, {32, 32, 6, 2, 8, 2}, {32, 32, 7, 1, 4, 1},
    {32, 32, 7, 1, 8, 2},  {32, 32, 8, 1, 0, 1}, {32, 32, 8, 1, 4, 2}, {32, 32, 12, 1, 8, 2},
    {32, 32, 14, 1, 0, 1}, {64, 16, 6, 2, 0, 1}, {64, 32, 2, 2, 4, 2}, {64, 32, 2, 2, 8, 2},
    {64, 32, 2, 3, 4, 2},  {64, 32, 4, 1, 4, 2}, {64, 32, 4, 1, 8, 2}, {64, 32, 4, 2, 4, 2},
    {64, 32, 4, 2, 4, 3},  {64, 32, 4, 2, 8, 2}, {64, 32, 4, 3, 4, 2}, {64, 32, 6, 2, 4, 2},
    {64, 32, 7, 1, 4, 1},  {64, 32, 7, 1, 4, 2}, {64, 32, 7, 1, 8, 2}, {64, 32, 8, 1, 0, 1},
    {64, 32, 8, 1, 4, 2},  {64, 32, 8, 1, 8, 2}, {64, 32, 12, 1, 4, 2}};

/// The inputs, halo included, that `outputs` neighbouring outputs read.
Size extent(const ConvAxis& axis, Size outputs) {
  return WindowAxis{.stride = axis.stride, .dilation = axis.dilation, .taps = axis.taps}.span(
      outputs);
}

/// The rows of the stacked output from one image to the next. The zeros below one image may be
/// those above the next.
Size out_period(const ConvAxis& rows) {
  const Size apart = extent(rows, rows.outputs);
  const Size shared = std::max(Size{rows.size} + rows.before, apart - rows.before);
  return std::max<Size>(rows.outputs, divide_up<Size>(std::min(apart, shared), rows.stride));
}

Sweep sweep_of(Size width, int first_warp, int warps) {
  const int threads = 32 * warps;
  return {32 * first_warp, threads, Divisor{width},
          static_cast<int>(std::max<Size>(threads / width, 1))};
}

/// The parameters that depend on no more of a tiling than its warps' filters.
Params slices_of(const Conv& conv, int slice_filters) {
  constexpr int most_slice_vectors = 16;
  Params params;
  params.conv = conv;
  const int vectors = divide_up(conv.channels * conv.element_bytes, vector_size);
  params.slice_groups = conv.filters <= 8 ? 4 : (conv.filters <= 16 ? 2 : 1);
  if (conv.groups == 1 || params.slice_groups * vectors > most_slice_vectors) {
    params.slice_groups = 1;
  }
  // Parts of nearly equal size, in whole column tiles.
  params.part_filters = std::min(
      conv.filters, round_up(divide_up(conv.filters, divide_up(conv.filters, slice_filters)), 8));
  params.group_filters = Divisor{conv.filters};
  params.parts = Divisor{divide_up(conv.filters, params.part_filters)};
  params.group_vectors = Divisor{vectors};
  params.slides = conv.rows.taps == 3 && conv.rows.stride == 1 && conv.rows.dilation == 1 &&
                  vectors * conv.columns.taps > 1 && !conv.is_strict;
  params.window_rows = Divisor{conv.rows.taps};
  params.window_columns = Divisor{conv.columns.taps};
  params.k_vectors = vectors * conv.rows.taps * conv.columns.taps;
  params.group_copies = Divisor{vectors * vector_size / std::max(conv.copy_bytes, 4)};
  params.tiles.out_period = Divisor{out_period(conv.rows)};
  params.tiles.x_period = Divisor{out_period(conv.rows) * conv.rows.stride};
  params.shared.filter_pitch = (params.k_vectors | 1) * vector_size;
  params.shared.column_stride = Divisor{conv.columns.stride};
  return params;
}

/// Sets the slabs. Returns false if the tiling does not suit the slices.
bool cut_slabs(Params& params, const Tiling& tiling) {
  const Conv& conv = params.conv;
  const Size parts = params.parts.value;
  const Size slices = divide_up(conv.groups, params.slice_groups) * parts;
  const int warps = tiling.warp_rows * tiling.warp_columns;
  if (tiling.warp_columns > slices || (parts > 1 && parts % tiling.warp_columns != 0)) return false;
  params.warp_rows = Divisor{tiling.warp_rows};
  params.warp_columns = tiling.warp_columns;
  params.producer_warps = tiling.producer_warps;
  params.stages = tiling.stages;
  params.slabs = Divisor{divide_up<Size>(slices, tiling.warp_columns)};
  params.slab_groups =
      parts > 1 ? 1 : std::min(tiling.warp_columns * params.slice_groups, conv.groups);
  params.slab_filters =
      params.part_filters * (parts > 1 ? tiling.warp_columns : params.slab_groups);
  params.pixel_copies = Divisor{params.slab_groups * params.group_copies.value};
  params.filter_sweep = sweep_of(params.k_vectors, 0, warps);

  SharedLayout& shared = params.shared;
  const auto pixel_vectors = static_cast<int>(params.slab_groups * params.group_vectors.value);
  shared.pixel_bytes = pixel_vectors * vector_size;
  shared.column_gap = conv.columns.stride % 2 == 0 || pixel_vectors % 2 == 0 ? vector_size : 0;
  shared.barriers = warps * warp_buffer_bytes;
  shared.filters = shared.barriers + round_up(8 * ((2 * most_stages) + 1), vector_size);
  shared.tap_offsets = shared.filters + (params.slab_filters * shared.filter_pitch);
  shared.patches =
      round_up(shared.tap_offsets + (4 * (params.k_vectors + spare_tap_offsets)), 8 * vector_size);
  return true;
}

struct RowPitch {
  Size bytes;
  bool has_conflicts;
};

/// Where it can, it lets the banks run on from a tile's last column to the first of the row that
/// the next lanes take, which is `band` rows down.
RowPitch row_pitch(const Params& params, Size width, Size band) {
  constexpr Size banks_size = 128;
  const Conv& conv = params.conv;
  const SharedLayout& shared = params.shared;
  const Size columns = extent(conv.columns, width);
  const Size least =
      (columns * shared.pixel_bytes) + ((columns - 1) / conv.columns.stride * shared.column_gap);
  if (width % 8 == 0) return {least, false};
  const Size row = width * ((Size{conv.columns.stride} * shared.pixel_bytes) + shared.column_gap);
  for (Size pitch = least; pitch < least + banks_size; pitch += vector_size) {
    if (((pitch * conv.rows.stride * band) - row) % banks_size == 0) return {pitch, false};
  }
  return {least, true};
}

/// Sets the tiles, to the shape that wastes the least on idle pixels and on its halo. Returns false
/// if none fits.
bool cut_tiles(Params& params, const Tiling& tiling, const Machine& machine) {
  const Conv& conv = params.conv;
  Tiles& tiles = params.tiles;
  const Size pixels = Size{tiling.warp_pixels} * tiling.warp_rows;
  const Size band = params.slides ? tiling.warp_pixels / 16 : 1;
  const Size all_rows = ((conv.images - 1) * tiles.out_period.value) + conv.rows.outputs;
  const Size room = (machine.shared_bytes - params.shared.patches) / tiling.stages;
  // Each piece of a row has ragged sectors at its ends, if the channels are first.
  const Size ragged = conv.stores_along_filters ? 0 : 32 / conv.element_bytes;
  double least_cost = std::numeric_limits<double>::infinity();
  const auto consider = [&](Size width) {
    const RowPitch pitch = row_pitch(params, width, band);
    const Size spare_rows = (room / pitch.bytes) - extent(conv.rows, 1);
    if (spare_rows < 0) return;
    const Size height =
        std::min({round_up(all_rows, band), pixels / width, (spare_rows / conv.rows.stride) + 1}) /
        band * band;
    if (height == 0) return;
    const Size across = divide_up<Size>(conv.columns.outputs, width);
    const Size count = across * divide_up(all_rows, height);
    const Size patch_width = extent(conv.columns, width);
    const Size patch_height = extent(conv.rows, height);
    // A pixel of out costs about three times what one of the patch does.
    const Size work = (3 * pixels) +
                      (pitch.has_conflicts ? 4 * pixels / std::max<Size>(width, 4) : 0) +
                      (patch_height * (patch_width + (across > 1 ? 2 * ragged : 0)));
    const double cost = static_cast<double>(count) * static_cast<double>(work);
    if (cost >= least_cost) return;
    least_cost = cost;
    tiles.count = static_cast<int>(count);
    tiles.across.value = across;
    tiles.width.value = width;
    tiles.height = static_cast<int>(height);
    tiles.patch_width = static_cast<int>(patch_width);
    tiles.patch_height = static_cast<int>(patch_height);
    params.shared.row_pitch = static_cast<int>(pitch.bytes);
  };
  for (Size width = std::min<Size>(conv.columns.outputs, pixels); width > 0; --width) {
    width = divide_up<Size>(conv.columns.outputs, divide_up<Size>(conv.columns.outputs, width));
    consider(width);
    if (width % band != 0) consider(round_up(width, band));
  }
  if (tiles.count == 0) return false;
  tiles.across = Divisor{tiles.across.value};
  tiles.width = Divisor{tiles.width.value};
  // A patch may start in the middle of a word.
  const bool gathers_pairs = conv.gathers_words && conv.element_bytes == 2;
  tiles.row_gathers = Divisor{gathers_pairs ? (tiles.patch_width / 2) + 1 : tiles.patch_width};
  const Size copies = tiles.patch_width * params.pixel_copies.value;
  params.patch_sweep = tiling.producer_warps == 0
                           ? sweep_of(copies, 0, params.consumer_warps())
                           : sweep_of(copies, params.consumer_warps(), tiling.producer_warps);
  params.shared.patch_bytes = tiles.patch_height * params.shared.row_pitch;
  params.shared.bytes = params.shared.patches + (tiling.stages * params.shared.patch_bytes);
  return true;
}

int resident_blocks(const Params& params, const Tiling& tiling, const Machine& machine) {
  return std::min(
      resident_warps(tiling.warp_pixels) / (params.consumer_warps() + params.producer_warps),
      (machine.shared_bytes + reserved_shared_bytes) /
          (params.shared.bytes + reserved_shared_bytes));
}

/// One wave of blocks, with equal shares of the tiles.
void set_grid(Params& params, int slots) {
  const auto most = static_cast<int>(std::max<Size>(slots / params.slabs.value, 1));
  params.slab_blocks = divide_up(params.tiles.count, divide_up(params.tiles.count, most));
}

}  // namespace

std::string Tiling::name() const {
  return std::to_string(warp_pixels) + "x" + std::to_string(warp_filters) + "w" +
         std::to_string(warp_rows) + "x" + std::to_string(warp_columns) + "p" +
         std::to_string(producer_warps) + "s" + std::to_string(stages);
}

std::vector<Tiled> tilings_of(const Conv& conv, const Machine& machine) {
  // Beyond these, sizes in bytes or rows of the stacked images could overflow.
  const Size filter_bytes = Size{conv.rows.taps} * conv.columns.taps *
                            round_up<Size>(Size{conv.channels} * conv.element_bytes, vector_size);
  if (filter_bytes > machine.shared_bytes ||
      std::max(conv.rows.stride, conv.columns.stride) > 1024 ||
      (Size{conv.images} + 1) * out_period(conv.rows) * conv.rows.stride > int32_limit / 2) {
    return {};
  }
  std::vector<Tiled> all;
  for (const Tiling& tiling : all_tilings) {
    // The FMAs' operands would spill.
    if (conv.is_strict && tiling.warp_pixels > 32) continue;
    // Narrow slices are parts of one group.
    if (tiling.warp_filters < 8 * column_tiles && conv.filters <= tiling.warp_filters) continue;
    Params params = slices_of(conv, tiling.warp_filters);
    if (!cut_slabs(params, tiling) || !cut_tiles(params, tiling, machine)) continue;
    set_grid(params, resident_blocks(params, tiling, machine) * machine.multiprocessors);
    // A stage beyond a block's tiles is of no use.
    if (tiling.stages > divide_up(params.tiles.count, params.slab_blocks)) continue;
    all.push_back({tiling, params, estimated_seconds(tiling, params, machine)});
  }
  std::ranges::stable_sort(all, {}, &Tiled::seconds);
  return all;
}

}  // namespace gemmet::detail::cuda::kernels::grouped

#include "backends/cuda/channel_norm/tiling.hpp"

#include <cmath>
#include <numeric>
#include <optional>

#include "backends/cuda/common/kernel_plan.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::block_threads;
using kernels::ChannelTiling;
using Images = std::vector<Operand>;

/// Whether dimension `outer` goes on where `inner` ends.
bool runs_on(const Images& images, int inner, int outer) {
  return std::ranges::all_of(images, [&](const Operand& image) {
    return image.size(outer) == 1 || image.stride(outer) == image.size(inner) * image.stride(inner);
  });
}

/// Whether `along` is contiguous, and each step in one of `others` starts an aligned vector.
bool has_vectors(const Images& images, int along, std::initializer_list<int> others) {
  const std::int64_t width = per_vector(images[0].dtype);
  return std::ranges::all_of(images, [&](const Operand& image) {
    return image.alignment >= vector_bytes && image.stride(along) == 1 &&
           std::ranges::all_of(others, [&](int dim) { return image.stride(dim) % width == 0; });
  });
}

/// Tiles of about `wanted` columns, in multiples of `unit`, that leave few threads idle.
int columns_a_tile(std::int64_t columns, int unit, int wanted, int most) {
  int best = unit;
  double best_score = 0;
  for (int across = unit; across <= std::min<std::int64_t>(most, columns); across += unit) {
    const int down = block_threads / across;
    const std::int64_t threads = divide_up<std::int64_t>(columns, across) * block_threads;
    const double busy = static_cast<double>(columns * down) / static_cast<double>(threads);
    const double distance = std::abs(std::log2(static_cast<double>(across) / wanted));
    // A tile that ends within a cache line shares that with another block.
    const bool splits_lines = across % 8 != 0 && across < columns;
    const double score = busy * (splits_lines ? 0.9 : 1) / (1 + (0.1 * distance));
    if (score > best_score) {
      best = across;
      best_score = score;
    }
  }
  return best;
}

void set_threads(ChannelTiling& tiling, int across, int down) {
  tiling.across = across;
  tiling.down = static_cast<int>(std::min<std::int64_t>(down, tiling.rows));
}

ChannelTiling by_pixels(const Images& images, int width) {
  const Operand& x = images[0];
  // Several pixels make a row, where one is no whole number of vectors.
  int pixels = width / static_cast<int>(std::gcd<std::int64_t>(x.size(1), width));
  const bool is_vectorised =
      width > 1 && (pixels == 1 ? has_vectors(images, 1, {0, 2})
                                : x.size(2) % pixels == 0 && x.size(1) < int32_limit / 8 &&
                                      runs_on(images, 1, 2) && has_vectors(images, 1, {0}));
  if (!is_vectorised) width = pixels = 1;
  ChannelTiling tiling;
  tiling.is_vectorised = is_vectorised;
  tiling.column_unit = width;
  tiling.row_unit = pixels;
  tiling.segments = pixels * x.size(1);
  tiling.columns = tiling.segments / width;
  tiling.rows = x.size(2) / pixels;
  tiling.images = kernels::Divisor{x.size(0)};
  const int most = std::min(block_threads, kernels::most_tile_segments / width);
  // DRAM is faster in wide pieces, but narrow tiles leave fewer partial sums. Few rows need a wide
  // tile to keep the threads busy.
  const auto wanted = static_cast<int>(
      std::max<std::int64_t>(is_vectorised ? (distinct_bytes(x) > 0x1p25 ? 16 : 8) : 64,
                             block_threads / divide_up<std::int64_t>(tiling.rows, 4)));
  const int across = columns_a_tile(tiling.columns, 1, wanted, most);
  set_threads(tiling, across, block_threads / across);
  tiling.tile_segments = across * width;
  return tiling;
}

/// Null if a whole number of planes is too wide for a tile.
std::optional<ChannelTiling> by_images(const Images& images, int width) {
  const Operand& x = images[0];
  const std::int64_t pixels = x.size(2);
  if (!runs_on(images, 2, 1)) return std::nullopt;
  if (x.size(1) * pixels % width != 0 || !has_vectors(images, 2, {0})) width = 1;
  const std::int64_t unit = pixels / std::gcd<std::int64_t>(pixels, width);
  if (unit > block_threads) return std::nullopt;
  ChannelTiling tiling;
  tiling.is_vectorised = width > 1;
  tiling.column_dim = 2;
  tiling.row_dim = 0;
  tiling.column_unit = width;
  tiling.segment_length = kernels::Divisor{pixels};
  tiling.segments = x.size(1);
  tiling.columns = x.size(1) * pixels / width;
  tiling.rows = x.size(0);
  const auto most = static_cast<int>(
      std::min<std::int64_t>(block_threads, kernels::most_tile_segments * pixels / width));
  const auto wanted = static_cast<int>(
      std::max<std::int64_t>(32, block_threads / divide_up<std::int64_t>(tiling.rows, 8)));
  const int across = columns_a_tile(tiling.columns, static_cast<int>(unit), wanted, most);
  set_threads(tiling, across, block_threads / across);
  tiling.tile_segments = static_cast<int>(std::int64_t{across} * width / pixels);
  return tiling;
}

ChannelTiling by_planes(const Images& images, int width, int multiprocessors) {
  const Operand& x = images[0];
  const std::int64_t pixels = x.size(2);
  const bool is_ragged = pixels % width != 0;
  // A ragged plane shares vectors with its neighbours, so an image must be dense and whole vectors.
  const bool fits = is_ragged ? pixels > width && pixels < int32_limit / 2 &&
                                    x.size(1) * pixels % width == 0 && runs_on(images, 2, 1) &&
                                    has_vectors(images, 2, {0})
                              : has_vectors(images, 2, {0, 1});
  if (!fits) width = 1;
  ChannelTiling tiling;
  if (is_ragged && fits) tiling.ragged_plane = static_cast<int>(pixels);
  tiling.is_vectorised = width > 1;
  tiling.is_planar = true;
  tiling.row_unit = width;
  tiling.segment_length = kernels::Divisor{width};
  tiling.columns = tiling.segments = x.size(1);
  tiling.rows =
      divide_up<std::int64_t>(pixels + width - std::gcd(pixels, std::int64_t{width}), width);
  tiling.images = kernels::Divisor{x.size(0)};
  // A plane's threads take some rows each, unless the blocks would be too few.
  const std::int64_t steps = x.size(0) * x.size(1) * tiling.rows / block_threads;
  const std::int64_t thread_rows =
      std::clamp<std::int64_t>(steps / multiprocessors, 1, width > 1 ? 16 : 32);
  const std::int64_t wanted = std::max(tiling.rows / thread_rows, block_threads / x.size(1));
  const int down =
      1 << clamped_log2(
          std::min(std::max<std::int64_t>(wanted, tiling.rows < 12 ? 2 : 4), tiling.rows), 0,
          kernels::block_threads_log);
  tiling.down = down;
  tiling.across = tiling.tile_segments = block_threads / down;
  return tiling;
}

ChannelTiling completed(ChannelTiling tiling) {
  tiling.neighbours = kernels::Divisor{tiling.is_planar ? tiling.down : tiling.across};
  tiling.column_tiles = kernels::Divisor{divide_up<std::int64_t>(tiling.columns, tiling.across)};
  tiling.segment_threads_log =
      std::clamp(kernels::block_threads_log - clamped_log2(tiling.tile_segments, 0, 9), 0, 5);
  return tiling;
}

}  // namespace

ChannelTiling channel_layout(const Images& images, ChannelNormKind kind, bool may_vectorise,
                             int multiprocessors) {
  const Operand& x = images[0];
  const int width =
      may_vectorise && x.dtype != DType::f64 ? static_cast<int>(per_vector(x.dtype)) : 1;
  ChannelTiling tiling =
      is_channels_last(x) ? by_pixels(images, width) : by_planes(images, width, multiprocessors);
  if (tiling.is_planar && kind != ChannelNormKind::group && x.size(0) >= 4 &&
      (!tiling.is_vectorised || tiling.rows < 8 * x.size(0))) {
    const std::optional<ChannelTiling> small = by_images(images, width);
    if (small && small->is_vectorised >= tiling.is_vectorised) tiling = *small;
  }
  return completed(tiling);
}

std::optional<ChannelTiling> transposing_layout(const Images& images, const Operand& dout) {
  constexpr int width = 8;
  if (per_vector(dout.dtype) != width || dout.size(1) % width != 0 ||
      !has_vectors(images, 1, {0, 2}) || !has_vectors({dout}, 2, {0, 1})) {
    return std::nullopt;
  }
  ChannelTiling tiling = by_pixels(images, width);
  for (const int across : {8, 16, 4}) {
    if (tiling.columns % across != 0 || tiling.rows % (block_threads / across) != 0) continue;
    tiling.transposes_dout = true;
    set_threads(tiling, across, block_threads / across);
    tiling.tile_segments = across * width;
    return completed(tiling);
  }
  return std::nullopt;
}

ChannelTiling cut_into_tiles(ChannelTiling layout, int blocks, int thread_rows) {
  const std::int64_t strips = layout.images.value * layout.column_tiles.value;
  const std::int64_t steps = divide_up<std::int64_t>(layout.rows, layout.down);
  // Whole waves of blocks, which each have a few steps at least.
  const std::int64_t least = divide_up<std::int64_t>(steps, thread_rows);
  const std::int64_t waves = divide_up<std::int64_t>(least * strips, blocks);
  const std::int64_t most = std::max<std::int64_t>(steps / (layout.is_vectorised ? 4 : 16), 1);
  const std::int64_t parts = std::max(least, std::min(waves * blocks / strips, most));
  layout.parts = divide_up(steps, divide_up(steps, parts));
  // One wave sweeps the rows together, so that it ends with their end in the L2 cache.
  const bool interleaves = waves == 1;
  layout.part_rows = interleaves ? layout.rows : divide_up(steps, parts) * layout.down;
  layout.part_stride = interleaves ? layout.down : layout.part_rows;
  layout.row_step = kernels::Divisor{(interleaves ? layout.parts : 1) * layout.down};
  return layout;
}

}  // namespace gemmet::detail::cuda

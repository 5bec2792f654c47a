#include "backends/cpu/tiles.hpp"

#include <algorithm>
#include <gemmet/allocator.hpp>

#include "backends/cpu/blas_blocks.hpp"
#include "backends/cpu/convert.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cpu {
namespace {

namespace blas = vendor::openblas;

std::int64_t tile_count(const ProductShape& whole, const ProductShape& tile) {
  return whole.batch * divide_up(whole.rows, tile.rows) * divide_up(whole.columns, tile.columns);
}

/// A length of at most `most` that cuts `size` into nearly equal parts.
std::int64_t even_length(std::int64_t size, std::int64_t most) {
  return std::min(size, round_up<std::int64_t>(divide_up(size, divide_up(size, most)), 16));
}

}  // namespace

std::optional<Tiling> choose_tiling(const Problem& problem, const ProductShape& whole) {
  constexpr std::int64_t least = 16;
  const std::int64_t threads = blas_thread_count();
  const std::int64_t size = bytes_of(sum_dtype(problem));
  // A thin product reuses little, so its tiles are kept small enough to stay in the cache.
  const bool is_thin = std::min(whole.rows, whole.columns) < 128;
  const bool is_alone = threads == 1 && !is_thin;
  std::int64_t side = is_thin ? 256 : (is_alone ? 2048 : 1024);
  for (std::int64_t depth = is_thin ? 256 : 512; side >= least; side /= 2) {
    depth = std::min(depth, 4 * side);
    ProductShape tile{.batch = 0,
                      .rows = even_length(whole.rows, side),
                      .columns = even_length(whole.columns, side),
                      .depth = even_length(whole.depth, depth)};
    const std::int64_t tiles = tile_count(whole, tile);
    tile.batch = std::min(threads, tiles);
    const std::int64_t elements =
        ((tile.rows + tile.columns) * tile.depth) + (tile.rows * tile.columns);
    const auto bytes = round_up(static_cast<std::size_t>(elements * size), Allocator::alignment);
    // Small tiles are slow, and are worth it only to share out a lone tile's long sums.
    const std::int64_t small = tiles == 1 && whole.depth >= 256 ? 32 : 64;
    const bool keeps_threads_busy = side <= small || round_up(tiles, threads) * 10 <= tiles * 11;
    if (side == least) {
      tile.batch = std::min(tile.batch, static_cast<std::int64_t>(problem.workspace_limit / bytes));
    }
    const bool fits = bytes * static_cast<std::size_t>(tile.batch) <= problem.workspace_limit;
    if (keeps_threads_busy && fits && tile.batch > 0) return Tiling{whole, tile, bytes};
  }
  return std::nullopt;
}

TiledPlan::TiledPlan(const Problem& problem, const Tiling& tiling, RowMajor row_major)
    : Plan("tiles", tiling.worker_bytes * static_cast<std::size_t>(tiling.tile.batch)),
      problem_(problem),
      tiling_(tiling),
      row_major_(row_major),
      epilogue_(problem),
      wide_bytes_(bytes_of(sum_dtype(problem))),
      widen_{.a = factor_reader(problem, Slot::a), .b = factor_reader(problem, Slot::b)},
      multiply_(blas::multiplier(sum_dtype(problem))) {}

void TiledPlan::widen(const Arguments& arguments, Slot slot, std::int64_t offset,
                      std::int64_t stride, std::int64_t count, std::byte* values) const {
  widen_[slot](arguments.data[slot] + (offset * bytes_of(problem_.a.dtype)), stride, count, values);
}

void TiledPlan::run(Queue& /*queue*/, const Arguments& arguments) const {
  const Arguments resolved = Epilogue::resolve(arguments);
  const std::int64_t tiles = tile_count(tiling_.whole, tiling_.tile);
  const std::int64_t workers = tiling_.tile.batch;
  const auto work = [&](std::int64_t worker) {
    std::byte* const scratch =
        resolved.workspace + (static_cast<std::size_t>(worker) * tiling_.worker_bytes);
    for (std::int64_t tile = worker; tile < tiles; tile += workers) {
      run_tile(resolved, tile, scratch);
    }
  };
  for_each_block(workers, workers, work);
}

void TiledPlan::run_tile(const Arguments& arguments, std::int64_t tile, std::byte* scratch) const {
  const auto& [whole, most, worker_bytes] = tiling_;
  const auto range_at = [](std::int64_t index, std::int64_t length, std::int64_t size) {
    return Range{index * length, std::min(length, size - (index * length))};
  };
  const std::int64_t across = divide_up(whole.columns, most.columns);
  const std::int64_t down = divide_up(whole.rows, most.rows);
  const std::int64_t matrix = tile / (across * down);
  const Range rows = range_at(tile / across % down, most.rows, whole.rows);
  const Range columns = range_at(tile % across, most.columns, whole.columns);
  std::byte* const a = scratch + (most.rows * most.columns * wide_bytes_);
  std::byte* const b = a + (most.rows * most.depth * wide_bytes_);

  for (std::int64_t step = 0; step * most.depth < whole.depth; ++step) {
    const Range depth = range_at(step, most.depth, whole.depth);
    pack_a(arguments, {matrix, rows, depth, a});
    pack_b(arguments, {matrix, depth, columns, b});
    const auto operation = [&](bool is_row_major) {
      return is_row_major == row_major_.out ? blas::Operation::none : blas::Operation::transpose;
    };
    blas::Product product{
        .m = rows.count,
        .n = columns.count,
        .k = depth.count,
        .alpha = 1,
        .a = {a, operation(row_major_.a), row_major_.a ? depth.count : rows.count},
        .b = {b, operation(row_major_.b), row_major_.b ? columns.count : depth.count},
        .beta = step == 0 ? 0 : 1,
        .c = scratch,
        .ldc = row_major_.out ? columns.count : rows.count};
    if (row_major_.out) {
      std::swap(product.m, product.n);
      std::swap(product.a, product.b);
    }
    multiply_(product);
  }
  store(arguments, {matrix, rows, columns, scratch});
}

}  // namespace gemmet::detail::cpu

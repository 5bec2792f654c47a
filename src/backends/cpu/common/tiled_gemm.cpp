#include "backends/cpu/common/tiled_gemm.hpp"

#include <algorithm>
#include <gemmet/allocator.hpp>

#include "backends/cpu/common/blas_blocks.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cpu {
namespace {

namespace blas = vendor::openblas;

std::int64_t tile_count(const GemmShape& whole, const GemmShape& tile) {
  return whole.batch * divide_up(whole.m, tile.m) * divide_up(whole.n, tile.n);
}

/// A length of at most `most` that cuts `size` into nearly equal parts.
std::int64_t even_length(std::int64_t size, std::int64_t most) {
  return std::min(size, round_up<std::int64_t>(divide_up(size, divide_up(size, most)), 16));
}

}  // namespace

std::optional<Tiling> choose_tiling(const GemmShape& whole, DType accumulator,
                                    std::size_t workspace_limit) {
  constexpr std::int64_t least = 16;
  const std::int64_t threads = blas_thread_count();
  const std::int64_t size = bytes_of(accumulator);
  // A skinny GEMM reuses little, so its tiles are kept small enough to stay in the cache.
  const bool is_skinny = std::min(whole.m, whole.n) < 128;
  const bool is_serial = threads == 1 && !is_skinny;
  std::int64_t side = is_skinny ? 256 : (is_serial ? 2048 : 1024);
  for (std::int64_t k = is_skinny ? 256 : 512; side >= least; side /= 2) {
    k = std::min(k, 4 * side);
    GemmShape tile{.batch = 0,
                   .m = even_length(whole.m, side),
                   .n = even_length(whole.n, side),
                   .k = even_length(whole.k, k)};
    const std::int64_t tiles = tile_count(whole, tile);
    tile.batch = std::min(threads, tiles);
    const std::int64_t elements = ((tile.m + tile.n) * tile.k) + (tile.m * tile.n);
    const auto bytes = round_up(static_cast<std::size_t>(elements * size), Allocator::alignment);
    // Small tiles are slow, and are worth it only to spread a lone tile with a long k over the
    // threads.
    const std::int64_t small = tiles == 1 && whole.k >= 256 ? 32 : 64;
    const bool keeps_threads_busy = side <= small || round_up(tiles, threads) * 10 <= tiles * 11;
    if (side == least) {
      tile.batch = std::min(tile.batch, static_cast<std::int64_t>(workspace_limit / bytes));
    }
    const bool fits = bytes * static_cast<std::size_t>(tile.batch) <= workspace_limit;
    if (keeps_threads_busy && fits && tile.batch > 0) return Tiling{whole, tile, bytes};
  }
  return std::nullopt;
}

template <class P>
TiledGemm<P>::TiledGemm(const P& problem, const Tiling& tiling, RowMajor row_major)
    : PlanFor<P>("tiles", tiling.worker_bytes * static_cast<std::size_t>(tiling.tile.batch)),
      problem_(problem),
      tiling_(tiling),
      row_major_(row_major),
      stages_(problem),
      accumulator_bytes_(bytes_of(stages_.accumulator)),
      multiply_(blas::multiplier(stages_.accumulator)) {}

template <class P>
void TiledGemm<P>::run(Queue& /*queue*/, const ArgumentsFor<P>& arguments) const {
  const GemmParams params{arguments};
  const std::int64_t tiles = tile_count(tiling_.whole, tiling_.tile);
  const std::int64_t workers = tiling_.tile.batch;
  parallel_blas(workers, workers, [&](std::int64_t worker) {
    std::byte* const scratch =
        arguments.workspace + (static_cast<std::size_t>(worker) * tiling_.worker_bytes);
    for (std::int64_t tile = worker; tile < tiles; tile += workers) run_tile(params, tile, scratch);
  });
}

template <class P>
void TiledGemm<P>::run_tile(const GemmParams& params, std::int64_t tile, std::byte* scratch) const {
  const auto& [whole, most, worker_bytes] = tiling_;
  const auto range_at = [](std::int64_t index, std::int64_t length, std::int64_t size) {
    return Range{index * length, std::min(length, size - (index * length))};
  };
  const std::int64_t tiles_n = divide_up(whole.n, most.n);
  const std::int64_t tiles_m = divide_up(whole.m, most.m);
  const std::int64_t matrix = tile / (tiles_n * tiles_m);
  const Range rows = range_at(tile / tiles_n % tiles_m, most.m, whole.m);
  const Range columns = range_at(tile % tiles_n, most.n, whole.n);
  std::byte* const a = scratch + (most.m * most.n * accumulator_bytes_);
  std::byte* const b = a + (most.m * most.k * accumulator_bytes_);

  for (std::int64_t step = 0; step * most.k < whole.k; ++step) {
    const Range k = range_at(step, most.k, whole.k);
    pack_a(params.a, {matrix, rows, k, a});
    pack_b(params.b, {matrix, k, columns, b});
    const auto operation = [&](bool is_row_major) {
      return is_row_major == row_major_.out ? blas::Operation::none : blas::Operation::transpose;
    };
    blas::Product gemm{.m = rows.count,
                       .n = columns.count,
                       .k = k.count,
                       .alpha = 1,
                       .a = {a, operation(row_major_.a), row_major_.a ? k.count : rows.count},
                       .b = {b, operation(row_major_.b), row_major_.b ? columns.count : k.count},
                       .beta = step == 0 ? 0 : 1,
                       .c = scratch,
                       .ldc = row_major_.out ? columns.count : rows.count};
    if (row_major_.out) {
      std::swap(gemm.m, gemm.n);
      std::swap(gemm.a, gemm.b);
    }
    multiply_(gemm);
  }
  store(params.epilogue, {matrix, rows, columns, scratch});
}

template class TiledGemm<MatmulProblem>;
template class TiledGemm<ConvProblem>;

}  // namespace gemmet::detail::cpu

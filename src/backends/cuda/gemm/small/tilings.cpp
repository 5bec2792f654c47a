#include "backends/cuda/gemm/small/tilings.hpp"

#include <algorithm>
#include <cmath>

#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cuda {
namespace {

namespace small = kernels::small;
using small::TileShape;

/// Ranks tiles by the instructions that they take. The constants are fitted to an H100, where the
/// first choice is on average 1% slower than the best.
class TileCosts {
 public:
  TileCosts(const MatmulProblem& problem, const DeviceTraits& device)
      : problem_(problem), device_(device), dtype_(problem.a.dtype) {}

  double with_whole_k(TileShape tile) const {
    const Operand& out = problem_.out;
    const auto [n, m] = std::minmax({out.size(-2), out.size(-1)});
    const std::int64_t lanes = lanes_for(tile, m, n);
    const std::int64_t all_lanes = lanes * (count_of(out.shape) / (m * n));
    const double bytes =
        distinct_bytes(problem_.a) + distinct_bytes(problem_.b) +
        static_cast<double>(count_of(out.shape) * bytes_of(accumulator_of(dtype_)));
    // A step takes as long with idle threads, and a small problem as long as one tile.
    const double busy =
        std::max({static_cast<double>(all_lanes), bytes / 230, 210.0 * device_.multiprocessors});
    // Threads that take a matrix each meet in a few banks, if its size is a multiple of 32 bytes.
    const bool conflicts = lanes == 1 && m * problem_.a.size(-1) * bytes_of(dtype_) % 32 == 0;
    const int outputs = tile.rows * tile.columns / tile.lanes();
    return (conflicts ? 3 : 1) * busy *
           ((tile.is_mma() ? 53 : 45) + (6.3 * outputs) + k_loop(tile));
  }

  /// The threads or warps that can share one tile's k. 0 if there are too many tiles.
  std::int64_t slices(TileShape tile) const {
    return small::threads / lanes_for(tile, problem_.out.size(-2), problem_.out.size(-1));
  }

  double with_split_k(TileShape tile) const {
    return k_loop(tile) / static_cast<double>(slices(tile));
  }

 private:
  static std::int64_t lanes_for(TileShape tile, std::int64_t m, std::int64_t n) {
    return divide_up<std::int64_t>(m, tile.rows) * divide_up<std::int64_t>(n, tile.columns) *
           tile.lanes();
  }

  /// For one thread.
  double k_loop(TileShape tile) const {
    const std::int64_t k = problem_.a.size(-1);
    if (!tile.is_mma()) {
      const double words = std::max(static_cast<double>(bytes_of(dtype_)) / 4, 1.0);
      return static_cast<double>(k * tile.rows) *
             ((5.8 * std::sqrt(words)) + ((is_complex(dtype_) ? 4 : 1) * tile.columns));
    }
    const bool is_half = is_16_bit_float(dtype_);
    double per_k = is_half ? 3.4 : (is_complex(dtype_) ? 11.5 : 5.2);
    if (real_part_of(dtype_) == DType::f32) {
      // Only compute capabilities x.0, the data-centre parts, have fast f64.
      per_k *= device_.architecture % 10 == 0 && device_.architecture <= 100 ? 1.15 : 32;
    }
    return per_k * (16 + tile.columns) / 32 *
           static_cast<double>(round_up<std::int64_t>(k, is_half ? 16 : 4));
  }

  const MatmulProblem& problem_;
  const DeviceTraits& device_;
  DType dtype_;
};

std::vector<TileShape> tiles_for(DType dtype) {
  std::vector<TileShape> tiles{{16, 16}, {16, small::max_mma_columns(is_complex(dtype))}};
  for (int side = small::max_fma_side(static_cast<int>(bytes_of(dtype))); side > 1; --side) {
    tiles.push_back({side, side});
  }
  return tiles;
}

/// Each tile with the usual step, and then the first with a shorter and a longer one.
std::vector<SmallTiling> tilings_of(const std::vector<TileShape>& tiles, int step_kib) {
  std::vector<SmallTiling> tilings;
  tilings.reserve(tiles.size() + 2);
  for (const TileShape tile : tiles) tilings.push_back({tile, step_kib});
  if (tiles.empty()) return tilings;
  for (const int other : {8, step_kib * 3 / 2}) tilings.push_back({tiles.front(), other});
  return tilings;
}

}  // namespace

std::vector<SmallTiling> small_matmul_tilings(const MatmulProblem& problem,
                                              const DeviceTraits& device) {
  if (std::min(problem.out.size(-2), problem.out.size(-1)) > max_small_side) return {};
  const TileCosts costs{problem, device};
  std::vector<TileShape> tiles = tiles_for(problem.a.dtype);
  std::ranges::stable_sort(tiles, {}, [&](TileShape tile) { return costs.with_whole_k(tile); });
  return tilings_of(tiles, 32);
}

std::vector<SmallTiling> small_split_k_tilings(const MatmulProblem& problem,
                                               const DeviceTraits& device) {
  if (std::max(problem.out.size(-2), problem.out.size(-1)) > max_small_side) return {};
  const TileCosts costs{problem, device};
  std::vector<TileShape> tiles = tiles_for(problem.a.dtype);
  std::erase_if(tiles, [&](TileShape tile) { return costs.slices(tile) == 0; });
  std::ranges::stable_sort(tiles, {}, [&](TileShape tile) { return costs.with_split_k(tile); });
  // f64 has the fewest instructions a byte, and gains more from further blocks.
  return tilings_of(tiles, real_part_of(problem.a.dtype) == DType::f64 ? 16 : 24);
}

}  // namespace gemmet::detail::cuda

#include "backends/cuda/gemm/small/tilings.hpp"

#include <algorithm>

#include "core/dtypes.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cuda {
namespace {

namespace small = kernels::small;

/// Roughly the instructions that threads run for one matrix.
double instructions(const MatmulProblem& problem, small::TileShape tile) {
  const int side = tile.rows;
  const DType dtype = problem.a.dtype;
  const auto tiles =
      static_cast<double>(divide_up<std::int64_t>(problem.out.size(-2), side) *
                          divide_up<std::int64_t>(problem.out.size(-1), tile.columns));
  const auto k = static_cast<double>(problem.a.size(-1));
  if (tile.is_mma()) {
    const double per_k = is_16_bit_float(dtype) ? 3 : (is_complex(dtype) ? 16 : 6);
    return 32 * tiles * (100 + (per_k * k)) * (tile.columns + 8) / 24;
  }
  const double per_product =
      (is_complex(dtype) ? 4 : 1) * (real_part_of(dtype) == DType::f64 ? 2 : 1);
  return tiles * (30 + (4 * side * side) + (k * side * (5 + (per_product * side))));
}

std::vector<SmallTiling> tilings_of(const MatmulProblem& problem, int step_kib) {
  std::vector<SmallTiling> all{
      {{16, 16}, step_kib}, {{16, small::max_mma_columns(is_complex(problem.a.dtype))}, step_kib}};
  for (int side = small::max_fma_side(static_cast<int>(bytes_of(problem.a.dtype))); side > 1;
       --side) {
    all.push_back({{side, side}, step_kib});
  }
  std::ranges::stable_sort(all, {},
                           [&](const SmallTiling& one) { return instructions(problem, one.tile); });
  for (const int kib : {8, 48}) {
    if (kib != step_kib) all.push_back({all.front().tile, kib});
  }
  return all;
}

}  // namespace

std::vector<SmallTiling> small_matmul_tilings(const MatmulProblem& problem,
                                              const DeviceTraits& /*device*/) {
  if (std::min(problem.out.size(-2), problem.out.size(-1)) > 64) return {};
  return tilings_of(problem, 32);
}

std::vector<SmallTiling> small_split_k_tilings(const MatmulProblem& problem,
                                               const DeviceTraits& /*device*/) {
  if (std::max(problem.out.size(-2), problem.out.size(-1)) > 64) return {};
  return tilings_of(problem, 16);
}

}  // namespace gemmet::detail::cuda

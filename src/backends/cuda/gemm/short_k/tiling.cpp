#include "backends/cuda/gemm/short_k/tiling.hpp"

#include <fmt/core.h>

#include <cmath>
#include <optional>
#include <set>

#include "backends/cuda/common/candidates.hpp"
#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/common/shared_memory.hpp"

namespace gemmet::detail::cuda {
namespace {

using namespace kernels::short_k;

/// Beyond this, no tile of a or out fits shared memory beside b.
constexpr std::int64_t most_row_bytes = 2048;
/// So that offsets within a tile, and within b, fit 32 bits.
constexpr std::int64_t most_pitch = 1 << 19;
constexpr int vector_size = vector_bytes;

std::optional<Rows> rows_of(const Operand& matrix) {
  const std::int64_t length = matrix.size(1) * bytes_of(matrix.dtype);
  const std::int64_t pitch =
      matrix.size(0) > 1 ? matrix.stride(0) * bytes_of(matrix.dtype) : length;
  if (matrix.alignment < vector_bytes || (matrix.size(1) > 1 && matrix.stride(1) != 1) ||
      length > most_row_bytes || std::abs(pitch) > most_pitch) {
    return std::nullopt;
  }
  Rows rows{.length = static_cast<int>(length),
            .global_pitch = static_cast<int>(pitch),
            .shared_pitch = static_cast<int>(length),
            .reciprocal = static_cast<std::uint32_t>(divide_up(std::int64_t{1} << 32, length))};
  if (length % vector_bytes != 0) return pitch == length ? std::optional{rows} : std::nullopt;
  rows.shared_pitch |= vector_size;
  return pitch % vector_bytes == 0 ? std::optional{rows} : std::nullopt;
}

Weights weights_of(const Operand& b, int k_steps) {
  const std::int64_t element = bytes_of(b.dtype);
  const auto has_pieces = [&](std::int64_t bytes) {
    return b.stride(0) == 1 && b.alignment >= bytes &&
           (b.size(0) | b.stride(1)) * element % bytes == 0;
  };
  const std::int64_t piece = has_pieces(16) ? 16 : (has_pieces(4) ? 4 : element);
  const bool is_k_major = b.size(1) == 1 || std::abs(b.stride(0)) <= std::abs(b.stride(1));
  const int padded_bytes = k_steps * step_bytes;
  return {.piece = static_cast<int>(piece),
          .is_k_major = is_k_major,
          .run = kernels::Divisor{is_k_major ? padded_bytes / piece : b.size(1)},
          .piece_stride = static_cast<int>(b.stride(0) * piece),
          .column_stride = static_cast<int>(b.stride(1) * element),
          .shared_pitch = padded_bytes + vector_size};
}

/// All but the tiling.
std::optional<Params> addressing_of(const MatmulProblem& problem) {
  const bool has_beta = problem.epilogue.beta != ScalarUse::none;
  if (!uses_tensor_cores(problem.a.dtype, problem.precision) || problem.out.rank() != 2 ||
      problem.out.dtype != problem.a.dtype || problem.out.size(0) > int32_limit ||
      std::abs(problem.b.stride(0)) + std::abs(problem.b.stride(1)) > most_pitch / 4 ||
      problem.bias.stride(0) != 0 || (has_beta && problem.residual)) {
    return std::nullopt;
  }
  const auto a = rows_of(problem.a);
  const auto out = rows_of(problem.out);
  const auto addend = problem.residual ? rows_of(problem.residual) : (has_beta ? out : Rows{});
  if (!a || !out || !addend) return std::nullopt;
  Params params;
  params.epilogue = kernel_epilogue(problem);
  params.m = problem.out.size(0);
  params.n = static_cast<int>(problem.out.size(1));
  params.k_steps = divide_up(a->length, step_bytes);
  params.column_warps = kernels::Divisor{divide_up(params.n, warp_side)};
  params.a_rows = *a;
  params.out_rows = *out;
  params.addend_rows = *addend;
  params.weights = weights_of(problem.b, params.k_steps);
  params.bias_stride = problem.bias.stride(1);
  return params;
}

SharedLayout layout_of(const Params& params) {
  SharedLayout layout;
  // ldmatrix reads b by 16 columns, and a's last step may run past the end.
  layout.a = round_up(params.n, 16) * params.weights.shared_pitch;
  layout.a_stage = (params.tile_rows * params.a_rows.shared_pitch) + step_bytes + vector_size;
  layout.out = layout.a + (params.stages * layout.a_stage);
  const int out_tile = params.tile_rows * params.out_rows.shared_pitch;
  layout.out_stage = params.addend_rows.length > 0 ? out_tile : 0;
  layout.bytes = layout.out + out_tile + ((params.stages - 1) * layout.out_stage);
  return layout;
}

/// It only ranks a problem's tilings. The constants are fitted to that order on an H100.
double cost_of(const Params& params, int blocks_per_sm, const DeviceTraits& device) {
  const int groups = params.row_groups + (params.longer_blocks > 0 ? 1 : 0);
  const int tile_groups = params.tile_rows / warp_side;
  const int tiles = divide_up(groups, tile_groups);
  const double latency =
      tiles *
      (0.73 + (divide_up(tile_groups, params.row_warps) * (0.75 + (0.093 * params.k_steps))));
  const double memory = 1e6 * bytes_moved(params) / device.bytes_per_second;
  // Nothing overlaps the first tile's loads or the last one's stores, and each block copies b.
  const double ends = 0.19 * (latency + memory) / (tiles * blocks_per_sm);
  const double b_kibibytes = params.n * params.k_steps * step_bytes / 1024.0;
  return std::hypot(latency, memory) + ends + (blocks_per_sm * (0.28 + (0.07 * b_kibibytes))) +
         (0.28 * params.stages);
}

/// In groups of rows: one or two for each warp, or fewer where shared memory is short.
std::set<int> tile_sizes(int groups, int row_warps) {
  std::set<int> sizes{std::min(groups, 2 * row_warps)};
  for (const int share : {1, 2, 4, 8}) sizes.insert(std::clamp(row_warps / share, 1, groups));
  return sizes;
}

}  // namespace

double bytes_moved(const Params& params) {
  return static_cast<double>(params.m) *
         (params.a_rows.length + params.out_rows.length + params.addend_rows.length);
}

std::string ShortKTiling::name() const {
  return fmt::format("{}x{}w{}b{}", params.tile_rows, params.stages, params.row_warps,
                     blocks_per_sm);
}

std::vector<ShortKTiling> short_k_tilings(const MatmulProblem& problem,
                                          const DeviceTraits& device) {
  const std::optional<Params> addressing = addressing_of(problem);
  if (!addressing) return {};
  const int sm_bytes = kernels::opt_in_shared_bytes() + kernels::reserved_shared_bytes;
  const auto row_groups = static_cast<int>(divide_up<std::int64_t>(addressing->m, warp_side));
  std::vector<ShortKTiling> tilings;
  Params params = *addressing;
  const auto column_warps = static_cast<int>(params.column_warps.value);
  for (const int resident : {1, 2, 3, 4, 6}) {
    if (params.blocks == row_groups || resident * column_warps > resident_warps) break;
    params.blocks = std::min(row_groups, resident * device.multiprocessors);
    params.row_groups = row_groups / params.blocks;
    params.longer_blocks = row_groups % params.blocks;
    const int groups = divide_up(row_groups, params.blocks);
    const int most_row_warps = resident_warps / resident / column_warps;
    for (const int tile_groups : tile_sizes(groups, most_row_warps)) {
      // Warps without rows still help to copy.
      params.row_warps =
          std::min(std::max(tile_groups, divide_up(8, column_warps)), most_row_warps);
      params.tile_rows = tile_groups * warp_side;
      const int tiles = divide_up(groups, tile_groups);
      for (params.stages = 2; params.stages <= std::clamp(tiles, 2, most_stages); ++params.stages) {
        params.shared = layout_of(params);
        if (resident * (params.shared.bytes + kernels::reserved_shared_bytes) > sm_bytes) break;
        tilings.push_back({params, resident, cost_of(params, resident, device)});
      }
    }
  }
  std::ranges::stable_sort(tilings, {}, &ShortKTiling::cost);
  return tilings;
}

}  // namespace gemmet::detail::cuda

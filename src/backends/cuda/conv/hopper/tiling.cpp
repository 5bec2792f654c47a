#include "backends/cuda/conv/hopper/tiling.hpp"

#include <fmt/core.h>

#include "backends/cuda/common/candidates.hpp"
#include "backends/cuda/common/shared_memory.hpp"
#include "backends/cuda/conv/geometry.hpp"
#include "backends/cuda/conv/hopper/addressing.hpp"
#include "backends/cuda/conv/hopper/cost.hpp"
#include "backends/cuda/conv/hopper/tma_plan.hpp"

namespace gemmet::detail::cuda {
namespace {

using namespace kernels::hopper_conv;

std::int64_t blocks_of(const Params& params) {
  return params.pixel_tiles * params.filter_tiles.value * params.splits.value * params.groups;
}

int k_blocks_of_a_split(const Params& params) {
  return divide_up(params.k_blocks, narrow(params.splits.value));
}

void set_lines(Params& params, const Tile& tile) {
  Lines& lines = params.lines;
  const int length = lines.are_pixels ? std::min(tile.filters, params.filters)
                                      : std::min(tile.pixels, params.pixels.count);
  lines.threads_per_line = kernels::Divisor{length / lines.vector};
  lines.lines_per_pass = tile.threads() / (length / lines.vector);
  lines.pitch = lines.are_pixels ? pitch_of_pixels(tile.filters) : pitch_of_filters(tile.pixels);
}

/// Shares an SM's memory among the blocks that the grid has for it. Fewer get it if their pipelines
/// would be too shallow.
void set_pipeline(HopperConvTiling& tiling) {
  Params& params = tiling.params;
  const Tile& tile = tiles[tiling.tile];
  const int k_blocks = k_blocks_of_a_split(params);
  // Only wgmma on asynchronous loads gains more from a third stage than from another block.
  const int least_stages =
      tiling.by_tma != TmaInputs::none || (params.dtype != DType::f32 && params.x_piece >= 4) ? 3
                                                                                              : 2;
  int stages = 0;
  for (int blocks = narrow(std::min<std::int64_t>(tiling.blocks_per_sm, tile.most_blocks()));
       blocks > 0 && stages < std::min(k_blocks, least_stages); --blocks) {
    const int room = (kernels::hopper_sm_shared_bytes / blocks) - kernels::reserved_shared_bytes -
                     tile.table_bytes();
    stages = std::min({room / tile.stage_bytes(), k_blocks, max_lookahead + 1});
  }
  params.lookahead = std::min(stages == k_blocks ? stages : stages - 1, max_lookahead);
  const int lines = params.lines.are_pixels ? tile.pixels : tile.filters;
  params.shared_bytes =
      tile.table_bytes() + std::max(stages * tile.stage_bytes(), 4 * lines * params.lines.pitch);
  tiling.resident_blocks =
      std::min(tile.most_blocks(), kernels::hopper_sm_shared_bytes /
                                       (params.shared_bytes + kernels::reserved_shared_bytes));
}

/// A cluster lies within one GPC, so large ones leave some SMs of each unused. An H100's 132 run
/// 36 clusters of 3 at once and 15 of 8, but not 18 of 6.
int usable_multiprocessors(int splits, const DeviceTraits& device) {
  if (splits <= 2) return device.multiprocessors;
  const int of_132 = splits == 6 ? 102 : (splits == 3 ? 108 : 120);
  return device.multiprocessors * of_132 / 132;
}

/// Adds each tile that suits the sizes, with each split-K count that leaves no cluster waiting.
void add_tiles(std::vector<HopperConvTiling>& tilings, const ConvProblem& read,
               HopperConvTiling tiling, const DeviceTraits& device) {
  for (int index = 0; const Tile& tile : tiles) {
    tiling.tile = index++;
    if (tile.filters > 32 && tile.filters >= 2 * tiling.params.filters) continue;
    Params& own = tiling.params;
    own.pixel_tiles = divide_up(own.pixels.count, tile.pixels);
    own.filter_tiles = kernels::Divisor{divide_up(own.filters, tile.filters)};
    set_lines(own, tile);
    for (const int splits : {1, 2, 3, 4, 6, max_splits}) {
      if (splits > std::min(own.k_blocks, device.most_cluster_blocks)) break;
      own.splits = kernels::Divisor{splits};
      tiling.blocks_per_sm =
          divide_up<std::int64_t>(blocks_of(own), usable_multiprocessors(splits, device));
      set_pipeline(tiling);
      if (splits > 1 && tiling.blocks_per_sm > std::min(tiling.resident_blocks, 3)) break;
      tiling.seconds = hopper_conv_seconds(read, tiling, device);
      tilings.push_back(tiling);
    }
  }
}

/// Adds the tilings that gather x, and those that load it by TMA.
void add_tilings(std::vector<HopperConvTiling>& tilings, const ConvProblem& read,
                 const Params& params, bool copies, const DeviceTraits& device) {
  HopperConvTiling tiling{.copies = copies, .params = params};
  tiling.params.k_blocks = divide_up(params.k.count, row_bytes / narrow(bytes_of(params.dtype)));
  if (tma_loads_filters(params)) tiling.by_tma = TmaInputs::filters;
  add_tiles(tilings, read, tiling, device);
  if (const std::optional<int> k_blocks = tma_k_blocks(read)) {
    tiling.by_tma = TmaInputs::both;
    tiling.params.k_blocks = *k_blocks;
    add_tiles(tilings, read, tiling, device);
  }
}

}  // namespace

std::string HopperConvTiling::name() const {
  const std::int64_t splits = params.splits.value;
  return fmt::format("{}x{}{}{}{}", tiles[tile].pixels, tiles[tile].filters,
                     splits > 1 ? fmt::format("s{}", splits) : "", copies ? "c" : "",
                     by_tma == TmaInputs::both ? "t" : "");
}

std::vector<HopperConvTiling> hopper_conv_tilings(const ConvProblem& problem,
                                                  const DeviceTraits& device) {
  constexpr std::int64_t most_grid_rows = 65535;
  if (device.architecture != 90 || !uses_tensor_cores(problem.x.dtype, problem.precision) ||
      problem.groups > most_grid_rows || problem.x.rank() != 4) {
    return {};
  }
  std::vector<HopperConvTiling> tilings;
  const auto in_place = hopper_conv_addressing(problem);
  if (in_place) add_tilings(tilings, problem, *in_place, false, device);
  if (!in_place || std::min(in_place->x_piece, in_place->w_piece) < vector_bytes) {
    const ConvProblem staged = with_channels_last_inputs(problem);
    if (const auto params = staged.x != problem.x || staged.w != problem.w
                                ? hopper_conv_addressing(staged)
                                : std::nullopt) {
      add_tilings(tilings, staged, *params, true, device);
    }
  }
  std::ranges::stable_sort(tilings, {}, &HopperConvTiling::seconds);
  return tilings;
}

}  // namespace gemmet::detail::cuda

#include "backends/cuda/conv/hopper/tiling.hpp"

#include <fmt/core.h>

#include <cmath>

#include "backends/cuda/common/candidates.hpp"
#include "backends/cuda/conv/geometry.hpp"
#include "backends/cuda/conv/hopper/addressing.hpp"

namespace gemmet::detail::cuda {
namespace {

using namespace kernels::hopper_conv;

/// An SM's, of which the system reserves 1 KiB for each block.
constexpr int sm_shared_bytes = 228 * 1024;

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

/// Shares an SM's memory among the blocks that the grid has for it, and at least two, so that the
/// next kernel's can start early. Fewer get it if the pipeline would be too shallow.
void set_pipeline(Params& params, const Tile& tile, const DeviceTraits& device, int least) {
  const int k_blocks = k_blocks_of_a_split(params);
  const std::int64_t wanted = divide_up<std::int64_t>(blocks_of(params), device.multiprocessors);
  int stages = 0;
  for (int blocks =
           narrow(std::min<std::int64_t>(std::max<std::int64_t>(wanted, 2), tile.most_blocks()));
       blocks > 0 && stages < std::min(k_blocks, least + 1); --blocks) {
    const int room = (sm_shared_bytes / blocks) - 1024 - tile.table_bytes();
    stages = std::min({room / tile.stage_bytes(), k_blocks, max_lookahead + 1});
  }
  params.lookahead = std::min(stages == k_blocks ? stages : stages - 1, max_lookahead);
  const int lines = params.lines.are_pixels ? tile.pixels : tile.filters;
  params.shared_bytes =
      tile.table_bytes() + std::max(stages * tile.stage_bytes(), 4 * lines * params.lines.pitch);
}

double seconds_of(const ConvProblem& problem, const HopperConvTiling& tiling,
                  const DeviceTraits& device) {
  const Params& params = tiling.params;
  const Tile& tile = tiles[tiling.tile];
  const double waves = std::ceil(static_cast<double>(blocks_of(params)) / device.multiprocessors);
  const double per_k_block = 1.1e-9 * (tile.pixels * (params.x_piece < 4 ? 3 : 1) + tile.filters);
  return (waves *
          ((k_blocks_of_a_split(params) * per_k_block) + (tile.pixels * tile.filters * 1e-10))) +
         (params.splits.value > 1 ? 1e-6 : 0) +
         (tiling.copies ? 2e-6 + (2 * distinct_bytes(problem.x) / device.bytes_per_second) : 0);
}

/// Adds each tile that suits the sizes, with each split-K count that leaves no block waiting.
void add_tilings(std::vector<HopperConvTiling>& tilings, Params params, bool copies,
                 const DeviceTraits& device) {
  params.k_blocks = divide_up(params.k.count, row_bytes / narrow(bytes_of(params.dtype)));
  for (int index = 0; const Tile& tile : tiles) {
    HopperConvTiling tiling{.tile = index++, .copies = copies, .params = params};
    if (tile.filters > 32 && tile.filters >= 2 * params.filters) continue;
    Params& own = tiling.params;
    own.pixel_tiles = divide_up(params.pixels.count, tile.pixels);
    own.filter_tiles = kernels::Divisor{divide_up(params.filters, tile.filters)};
    set_lines(own, tile);
    for (const int splits : {1, 2, 3, 4, 6, max_splits}) {
      own.splits = kernels::Divisor{splits};
      const int resident = std::min(tile.most_blocks(), 3) * device.multiprocessors;
      if (splits > 1 && (splits > std::min(params.k_blocks, device.most_cluster_blocks) ||
                         blocks_of(own) > resident)) {
        break;
      }
      tiling.depth = 0;
      set_pipeline(own, tile, device, own.x_piece < 4 ? 1 : 2);
      tilings.push_back(tiling);
      const int was = own.lookahead;  // DEV
      for (const int depth : {1, 2, 4}) {
        tiling.depth = depth;
        set_pipeline(own, tile, device, depth);
        if (own.lookahead != was && splits == 1) tilings.push_back(tiling);
      }
    }
  }
}

}  // namespace

std::string HopperConvTiling::name() const {
  const std::int64_t splits = params.splits.value;
  return fmt::format("{}x{}{}{}{}", tiles[tile].pixels, tiles[tile].filters,
                     splits > 1 ? fmt::format("s{}", splits) : "", copies ? "c" : "",
                     depth > 0 ? fmt::format("d{}", depth) : "");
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
  if (in_place) add_tilings(tilings, *in_place, false, device);
  if (!in_place || std::min(in_place->x_piece, in_place->w_piece) < vector_bytes) {
    const ConvProblem staged = with_channels_last_inputs(problem);
    if (const auto params = staged.x != problem.x || staged.w != problem.w
                                ? hopper_conv_addressing(staged)
                                : std::nullopt) {
      add_tilings(tilings, *params, true, device);
    }
  }
  for (HopperConvTiling& tiling : tilings) tiling.seconds = seconds_of(problem, tiling, device);
  std::ranges::stable_sort(tilings, {}, &HopperConvTiling::seconds);
  return tilings;
}

}  // namespace gemmet::detail::cuda

// A filter gradient with no im2col. For each tap it is a GEMM whose k is the pixels at which that
// tap meets x, so no padding is multiplied. Split-K gives the threads work where the filters are
// few, and the splits are added in a fixed order.

#include "backends/cpu/common/work_stealing.hpp"
#include "backends/cpu/conv/candidates.hpp"
#include "backends/cpu/conv/gradients/candidates.hpp"
#include "backends/cpu/conv/gradients/dout_block.hpp"
#include "backends/cpu/conv/staging.hpp"
#include "backends/cpu/conv/tile_multiplier.hpp"
#include "rewrites/conv_gradients/pieces.hpp"
#include "rewrites/conv_gradients/steps.hpp"

namespace gemmet::detail::cpu {
namespace {

/// One split's sums, as matrices of (channel, tap) by filters: one for each group, or one for all
/// groups that share vectors. Rows follow dw's order, which leaves a plain transpose to the end.
struct SumsLayout {
  SumsLayout(const FilterGradientProblem& problem, bool is_dense, std::int64_t lanes)
      : matrices(is_dense ? problem.groups : 1),
        columns(problem.dw.size(0) / matrices),
        channels(problem.dw.size(1)),
        taps(pixels_of(problem.dw)) {
    // An odd number of vectors, so that a panel's rows do not share a few sets of the cache.
    const std::int64_t pitch = lanes * (divide_up(columns, lanes) | (columns > 64 ? 1 : 0));
    const bool is_channels_last = has_inner_channels(problem.dw);
    channel_stride = is_channels_last ? pitch : pitch * taps;
    tap_stride = is_channels_last ? pitch * channels : pitch;
    matrix_stride = pitch * channels * taps;
  }

  std::int64_t floats() const { return matrices * matrix_stride; }

  std::int64_t matrices;
  std::int64_t columns;
  std::int64_t channels;
  std::int64_t taps;
  std::int64_t channel_stride;
  std::int64_t tap_stride;
  std::int64_t matrix_stride;
};

/// A task is a split of the pixels, by a band of channels, by a panel of filters. Its sums stay in
/// the L2 cache, while each block of pixels passes over them.
struct WeightGrid {
  WeightGrid(const FilterGradientProblem& problem, const SumsLayout& sums,
             const WeightKernels& kernels, std::size_t spare_bytes)
      : pixels(count_of(problem.dout.shape) / problem.dout.size(1)),
        workers(workers_for(forward_of(problem))),
        panels(divide_up(sums.columns, kernels.panel_width())) {
    constexpr std::int64_t band_floats = 64 << 10;
    // Whole tiles, and whole cache lines of a channels-last x.
    constexpr std::int64_t band_multiple = 48;
    const std::int64_t most = band_floats / kernels.panel_width() / sums.taps;
    bands = divide_up(sums.channels, std::max(most, band_multiple));
    band_channels = round_up(divide_up(sums.channels, bands), band_multiple);
    bands = divide_up(sums.channels, band_channels);
    // Several tasks a worker even out their ends.
    const std::int64_t wanted = workers > 1 ? 8 * workers : 1;
    const auto affordable = static_cast<std::int64_t>(spare_bytes / sizeof(float)) / sums.floats();
    splits = std::min({divide_up(wanted, sums.matrices * bands * panels),
                       pixels / (2 * DoutBlock::capacity), affordable});
    splits = std::max<std::int64_t>(splits, 1);
    split_pixels = divide_up(pixels, splits);
    splits = divide_up(pixels, split_pixels);
    block_pixels = divide_up(split_pixels, divide_up(split_pixels, DoutBlock::capacity));
  }

  std::int64_t pixels;
  std::int64_t workers;
  std::int64_t panels;
  std::int64_t bands;
  std::int64_t band_channels;
  std::int64_t splits;
  std::int64_t split_pixels;
  std::int64_t block_pixels;
};

/// Its dw is room for every split's sums, and it leaves their total in the first's.
class DirectFilterGradient final : public PlanFor<FilterGradientProblem> {
 public:
  DirectFilterGradient(const FilterGradientProblem& problem, bool is_dense, const SumsLayout& sums,
                       const WeightGrid& grid, const WeightKernels& kernels)
      : PlanFor("direct", grid.workers * panel_floats(kernels) * sizeof(float)),
        problem_(problem),
        is_dense_(is_dense),
        sums_(sums),
        grid_(grid),
        kernels_(kernels) {}

  static std::int64_t panel_floats(const WeightKernels& kernels) {
    return DoutBlock::capacity * kernels.panel_width();
  }

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    const Dims sizes{grid_.splits, sums_.matrices, grid_.bands, grid_.panels};
    WorkStealing tasks{count_of(sizes), grid_.workers};
    parallel_chunks(grid_.workers, [&](std::int64_t worker) {
      float* const panel =
          reinterpret_cast<float*>(arguments.workspace) + (worker * panel_floats(kernels_));
      // The lanes past the last filter are multiplied too, and subnormal leftovers would be slow.
      if (sums_.columns % kernels_.lanes() != 0) {
        std::fill_n(panel, grid_.block_pixels * kernels_.panel_width(), 0.0F);
      }
      DoutBlock block{problem_, panel, kernels_.panel_width()};
      tasks.work(worker, [&](std::int64_t task) {
        run_task(arguments, index_at(task, sizes), block, panel);
      });
    });
    if (grid_.splits > 1) add_splits(reinterpret_cast<float*>(arguments.data.dw));
  }

 private:
  void run_task(const Arguments& arguments, const Dims& task, DoutBlock& block,
                const float* panel) const {
    const std::int64_t split = task[0];
    const std::int64_t matrix = task[1];
    const std::int64_t first_channel = task[2] * grid_.band_channels;
    const std::int64_t column = task[3] * kernels_.panel_width();
    const Operand& x = problem_.x;
    const float* const image = reinterpret_cast<const float*>(arguments.data.x) +
                               (is_dense_ ? matrix * sums_.channels * x.stride(1) : column);
    const float* const dout = reinterpret_cast<const float*>(arguments.data.dout) +
                              (((matrix * sums_.columns) + column) * problem_.dout.stride(1));
    float* const sums = reinterpret_cast<float*>(arguments.data.dw) + (split * sums_.floats()) +
                        (matrix * sums_.matrix_stride) + column;
    WeightTile tile;
    tile.channel_stride = is_dense_ ? x.stride(1) : 0;
    tile.pixel_stride = x.stride(-1) * problem_.window.at(x.rank() - 1).stride;
    tile.dout = panel;
    tile.columns = std::min(kernels_.panel_width(), sums_.columns - column);
    tile.group_width = is_dense_ ? 1 : static_cast<std::int32_t>(sums_.channels);
    tile.sums_pitch = sums_.channel_stride;

    const Dims taps = part_of(problem_.dw.shape, 2, x.rank());
    const std::int64_t end_channel = std::min(first_channel + grid_.band_channels, sums_.channels);
    const std::int64_t end = std::min((split + 1) * grid_.split_pixels, grid_.pixels);
    for (std::int64_t begin = split * grid_.split_pixels; begin < end;
         begin += grid_.block_pixels) {
      block.pack(dout, tile.columns, begin, std::min(begin + grid_.block_pixels, end));
      Dims tap = filled(taps.size(), 0);
      for (std::int64_t number = 0; number < sums_.taps; ++number, advance(tap, taps)) {
        tile.runs = block.runs_of(tap);
        if (tile.runs.empty() && tile.adds_to_sums) continue;
        for (std::int64_t channel = first_channel; channel < end_channel;) {
          const std::int64_t left = end_channel - channel;
          const std::int64_t rows =
              is_dense_ ? next_tile_rows(left) : std::min(left, kernels_.most_channels());
          tile.x = image + (channel * tile.channel_stride);
          tile.first_channel = is_dense_ ? 0 : static_cast<std::int32_t>(channel);
          tile.sums = sums + (channel * sums_.channel_stride) + (number * sums_.tap_stride);
          kernels_.multiply(tile, rows);
          channel += rows;
        }
      }
      tile.adds_to_sums = true;
    }
  }

  void add_splits(float* sums) const {
    const std::int64_t floats = sums_.floats();
    parallel_for(floats, grid_.splits, [&](std::int64_t begin, std::int64_t end) {
      // In pieces that stay in the L1 cache.
      constexpr std::int64_t piece = 2048;
      for (; begin < end; begin += piece) {
        const std::int64_t stop = std::min(begin + piece, end);
        for (std::int64_t split = 1; split < grid_.splits; ++split) {
          const float* const addends = sums + (split * floats);
#pragma omp simd
          for (std::int64_t at = begin; at < stop; ++at) sums[at] += addends[at];
        }
      }
    });
  }

  FilterGradientProblem problem_;
  bool is_dense_;
  SumsLayout sums_;
  WeightGrid grid_;
  WeightKernels kernels_;
};

}  // namespace

Offer direct_filter_gradient(const FilterGradientProblem& problem, const Planner& planner) {
  const ConvProblem forward = forward_of(problem);
  const int lanes = lanes_for(forward, planner);
  if (lanes == 0) return refusal(no_microkernel);
  const Product product = product_for(forward, lanes);
  const bool is_dense = product == Product::dense;
  const int rank = problem.x.rank();
  Recipe recipe{problem, planner};
  Refs<FilterGradientProblem> operands = recipe.operands();
  if (problem.x.dtype != DType::f32 || (!is_dense && problem.x.stride(1) != 1)) {
    operands.x = staged_as_f32(recipe, operands.x,
                               is_dense ? nearest_order(problem.x) : channels_last_order(rank));
  }
  if (problem.dout.dtype != DType::f32) {
    operands.dout = staged_as_f32(recipe, operands.dout, nearest_order(problem.dout));
  }
  FilterGradientProblem staged = problem;
  staged.x = operands.x;
  staged.dout = operands.dout;

  const WeightKernels kernels{lanes, product};
  const SumsLayout layout{problem, is_dense, lanes};
  const WeightGrid grid{staged, layout, kernels, problem.workspace_limit / 4};
  const Ref dw = operands.dw;
  const Ref sums = operands.dw = recipe.scratch(DType::f32, {grid.splits * layout.floats()}, {0});
  recipe.step<FilterGradientProblem>(
      std::make_shared<DirectFilterGradient>(staged, is_dense, layout, grid, kernels), operands);

  const Dims taps = part_of(dw.shape, 2, rank);
  Dims tap_strides = dense_strides(taps, row_major_order(rank - 2));
  for (std::int64_t& stride : tap_strides) stride *= layout.tap_stride;
  const Dims shape = joined({layout.matrices, layout.columns, layout.channels}, taps);
  add_filter_epilogue(
      recipe, problem,
      sums.with(shape, joined({layout.matrix_stride, 1, layout.channel_stride}, tap_strides)),
      dw.with(shape, joined({layout.columns * dw.stride(0)}, dw.strides)));
  Offer whole = recipe.finish("direct");
  if (whole && whole.plan->workspace_bytes() > problem.workspace_limit) {
    whole = over_limit(whole.plan->workspace_bytes());
  }
  return or_tiled(std::move(whole), problem, planner);
}

}  // namespace gemmet::detail::cpu

// A direct convolution on channels-last images. A tile's rows are pixels, read where they lie, and
// its columns are filters, which are packed beforehand.

#include "backends/cpu/common/work_stealing.hpp"
#include "backends/cpu/conv/candidates.hpp"
#include "backends/cpu/conv/cropped_conv.hpp"
#include "backends/cpu/conv/packed_filters.hpp"
#include "backends/cpu/conv/regions.hpp"
#include "backends/cpu/conv/staging.hpp"
#include "backends/cpu/conv/tile_multiplier.hpp"
#include "backends/cpu/conv/transposing_conv.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cpu {
namespace {

/// How the work is cut. A task is a block of pixels by a strip of filters. The strip stays in the
/// L2 cache, while each tile of pixels passes along it.
struct TaskGrid {
  TaskGrid(const ConvProblem& problem, const PackedFilters& filters, std::int64_t panel,
           std::int64_t threads)
      : pixels(count_of(problem.out.shape) / problem.out.size(1)), workers(threads) {
    constexpr std::int64_t strip_floats = 32 << 10;
    const std::int64_t panels = divide_up(filters.columns, panel);
    const std::int64_t most_panels =
        std::clamp<std::int64_t>(strip_floats / filters.depth / panel, 1, strip_capacity / panel);
    // Filters that outgrow the cache are read once a block, so their blocks are long.
    streams_filters =
        filters.is_dense && filters.matrices * filters.matrix_stride > 2 * strip_floats;
    blocks = divide_up<std::int64_t>(pixels, streams_filters ? PixelBlock::capacity : 96);
    const std::int64_t image_floats = count_of(problem.x.shape) + count_of(problem.out.shape);
    shares_out_filters = 2 * image_floats <= count_of(problem.w.shape);
    if (!shares_out_filters && pixels >= 48 * workers) blocks = round_up(blocks, workers);
    strips = divide_up(panels, most_panels);
    // Several tasks a worker even out their ends.
    const std::int64_t wanted = workers > 1 ? divide_up(8 * workers, filters.matrices) : 1;
    if (filters.is_dense) strips = std::clamp(divide_up(wanted, blocks), strips, panels);
    blocks = std::max(blocks, divide_up(wanted, 2 * strips));
    block_pixels = round_up<std::int64_t>(divide_up(pixels, blocks), tile_rows);
    strip_columns = divide_up(panels, strips) * panel;
    strips = divide_up(filters.columns, strip_columns);
    blocks = divide_up(pixels, block_pixels);
  }

  std::int64_t pixels;
  std::int64_t workers;
  bool streams_filters;
  /// Each worker has filters of its own, or else pixels: whichever weigh more. So what it has
  /// packed or written is still in its own cache when it is read.
  bool shares_out_filters;
  std::int64_t blocks;
  std::int64_t block_pixels;
  std::int64_t strip_columns;
  /// Of one matrix.
  std::int64_t strips;
};

class DirectConv final : public PlanFor<ConvProblem> {
 public:
  DirectConv(const ConvProblem& problem, std::vector<Region> regions, const PackedFilters& filters,
             const TaskGrid& grid, const Microkernels& kernels)
      : PlanFor("direct"),
        problem_(problem),
        regions_(std::move(regions)),
        filters_(filters),
        grid_(grid),
        multiplier_(problem, kernels, TileAxes::pixels_by_filters,
                    {.out = problem.out.stride(1), .residual = problem.residual.stride(1)}) {
    if (!filters.is_dense && problem.w.size(1) == 1 &&
        Microkernels::can_slide(problem.w.size(-1))) {
      sliding_ = multiplier_;
      sliding_->set_kernels(
          {static_cast<int>(kernels.lanes()), Product::depthwise, problem.w.size(-1)});
    }
  }

  std::size_t held_bytes() const override {
    std::size_t bytes = Plan::held_bytes() + sizeof *this;
    for (const Region& region : regions_) {
      bytes += sizeof region + (region.runs.size() * sizeof(TapRun));
    }
    return bytes;
  }

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    const std::int64_t strips = filters_.matrices * grid_.strips;
    const EpilogueParams params{arguments};
    WorkStealing tasks{grid_.blocks * strips, grid_.workers};
    parallel_chunks(grid_.workers, [&](std::int64_t worker) {
      PixelBlock block;
      tasks.work(worker, [&](std::int64_t task) {
        const bool by_strips = grid_.shares_out_filters;
        const std::int64_t begin =
            (by_strips ? task % grid_.blocks : task / strips) * grid_.block_pixels;
        block.locate(problem_, regions_, begin, std::min(begin + grid_.block_pixels, grid_.pixels));
        run_task(arguments, params, block, by_strips ? task / grid_.blocks : task % strips);
      });
    });
  }

 private:
  /// Whether a tile's pixels are as far apart as the taps in a row of the filter.
  bool slides(const Region& region, const std::int64_t* pixels, std::int64_t count) const {
    if (!sliding_ || !region.has_whole_rows) return false;
    const std::int64_t pitch = region.runs[1].a - region.runs[0].a;
    return std::adjacent_find(pixels, pixels + count, [&](std::int64_t one, std::int64_t next) {
             return next - one != pitch;
           }) == pixels + count;
  }

  void run_task(const Arguments& arguments, const EpilogueParams& params, const PixelBlock& block,
                std::int64_t strip) const {
    const std::int64_t matrix = strip / grid_.strips;
    const std::int64_t column = strip % grid_.strips * grid_.strip_columns;
    const std::int64_t columns = std::min(grid_.strip_columns, filters_.columns - column);
    const std::int64_t filter = (matrix * filters_.columns) + column;
    MicroTile tile;
    tile.a = reinterpret_cast<const float*>(arguments.data.x) +
             (filters_.is_dense ? matrix * problem_.w.size(1) : column);
    tile.b = reinterpret_cast<const float*>(arguments.data.w) + (matrix * filters_.matrix_stride) +
             (column * filters_.depth);
    tile.depth = filters_.depth;
    tile.sliding_taps = problem_.w.size(-1);
    aim_prefetches(arguments, block, strip, columns, tile);
    for (const Region& region : block.regions) {
      tile.runs = region.runs;
      tile.run_length = region.run_length;
      const std::int64_t stop = std::min(block.end, region.end) - block.begin;
      for (std::int64_t at = std::max(block.begin, region.begin) - block.begin; at < stop;) {
        const std::int64_t rows = next_tile_rows(stop - at);
        tile.a_rows = &block.x[at];
        (slides(region, tile.a_rows, rows) ? *sliding_ : multiplier_)
            .run(params, tile,
                 {rows, columns, filter, &block.out[at], filter * problem_.out.stride(1),
                  &block.residual[at], filter * problem_.residual.stride(1)});
        at += rows;
      }
    }
  }

  /// A dense product fetches what comes next at an even pace, spread over its arithmetic.
  void aim_prefetches(const Arguments& arguments, const PixelBlock& block, std::int64_t strip,
                      std::int64_t columns, MicroTile& tile) const {
    const std::int64_t count = block.end - block.begin;
    const auto fetch = [&](const std::byte* first, std::int64_t floats) {
      const std::int64_t steps = divide_up<std::int64_t>(count, tile_rows) *
                                 divide_up(columns, multiplier_.panel_width()) *
                                 std::max<std::int64_t>(filters_.depth / prefetch_period, 1);
      tile.ahead = first;
      tile.ahead_step = std::min<std::int64_t>(divide_up(4 * floats, steps), 64);
    };
    tile.ahead = reinterpret_cast<const std::byte*>(tile.b);
    const std::int64_t strips = filters_.matrices * grid_.strips;
    if (grid_.streams_filters) {
      if (grid_.shares_out_filters && block.end < grid_.pixels) return;
      const std::int64_t floats = round_up(columns, multiplier_.lanes()) * filters_.depth;
      return fetch(strip + 1 == strips ? arguments.data.w : tile.ahead + (4 * floats), floats);
    }
    // Only the interior's pixels follow one another, and only if its windows skip none.
    const Region& interior = regions_.front();
    const std::int64_t stride = problem_.window.at(problem_.x.rank() - 1).stride;
    if (block.end >= interior.end || interior.runs.empty() || stride > problem_.w.size(-1)) return;
    if (!filters_.is_dense) {
      tile.ahead_step = 4 * stride * problem_.x.stride(-1) * 2 * tile_rows;
      return;
    }
    // The next block's windows reach as much further into x as this block's did.
    const std::int64_t last = block.x[count - 1];
    const std::int64_t share = std::max<std::int64_t>(last - block.x[0], 0) / strips;
    fetch(arguments.data.x + (4 * (last + interior.runs.back().a + (strip * share))), share);
  }

  ConvProblem problem_;
  std::vector<Region> regions_;
  PackedFilters filters_;
  TaskGrid grid_;
  TileMultiplier multiplier_;
  std::optional<TileMultiplier> sliding_;
};

}  // namespace

Product product_for(const ConvProblem& problem, int lanes) {
  const std::int64_t channels = problem.w.size(1);
  if (problem.groups == 1 || problem.w.size(0) != problem.x.size(1)) return Product::dense;
  if (channels == 1) return Product::depthwise;
  return Microkernels::widest_block(lanes) % channels == 0 ? Product::block_diagonal
                                                           : Product::dense;
}

Offer direct_conv(const ConvProblem& problem, const Planner& planner) {
  const int lanes = lanes_for(problem, planner);
  if (lanes == 0) return refusal(no_microkernel);
  Recipe recipe{problem, planner};
  Refs<ConvProblem> operands = recipe.operands();
  const Ref x = operands.x;
  const Product product = product_for(problem, lanes);
  // Narrow groups have so little arithmetic that passes over the whole batch would outweigh it.
  const bool is_narrow =
      product != Product::dense || (problem.groups > 1 && problem.w.size(1) <= 32);
  const auto share = is_narrow ? transposed_share_of(problem) : std::nullopt;
  if (!share && (x.dtype != DType::f32 || (x.stride(1) != 1 && x.size(1) > 1))) {
    operands.x = staged_as_f32(recipe, x, channels_last_order(x.rank()));
  }
  // One transposing copy is quicker than each task's scattered stores, even from its cache.
  const Ref out = operands.out;
  const bool transposes =
      !share && out.stride(1) != 1 && !problem.residual && problem.epilogue.beta == ScalarUse::none;
  if (transposes) {
    operands.out = recipe.scratch(out.dtype, out.shape, channels_last_order(x.rank()));
  }
  ConvProblem staged = problem;
  staged.out = operands.out;
  staged.x = operands.x;
  if (share) staged = *share;
  crop_filters(staged, operands.w);
  auto regions = regions_of(staged, product == Product::dense);
  if (!regions) return refusal("its windows meet the padding in too many ways");
  const Microkernels kernels{lanes, product};
  const PackedFilters filters{staged, product, lanes};
  operands.w = filters.pack(recipe, operands.w, kernels);
  const TaskGrid grid{staged, filters, kernels.panel_width(), share ? 1 : workers_for(staged)};
  PlanPtr plan = std::make_shared<DirectConv>(staged, std::move(*regions), filters, grid, kernels);
  if (share) plan = transposing_conv(problem, *share, plan);
  recipe.step<ConvProblem>(plan, operands, scalars_for(problem.epilogue));
  if (transposes) recipe.copy(operands.out, out);
  return or_tiled(recipe.finish("direct"), problem, planner);
}

}  // namespace gemmet::detail::cpu

// A direct convolution on channels-last images. A tile's rows are pixels, read where they lie, and
// its columns are filters, which are packed beforehand.

#include "backends/cpu/common/work_stealing.hpp"
#include "backends/cpu/conv/candidates.hpp"
#include "backends/cpu/conv/regions.hpp"
#include "backends/cpu/conv/staging.hpp"
#include "backends/cpu/conv/tile_multiplier.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cpu {
namespace {

/// The filters as matrices B: one for each group, or one for all groups that share vectors.
struct PackedFilters {
  PackedFilters(const ConvProblem& problem, Product product, std::int64_t lanes)
      : matrices(product == Product::dense ? problem.groups : 1),
        columns(problem.w.size(0) / matrices),
        depth(count_of(problem.w.shape) / problem.w.size(0)),
        matrix_stride(round_up(columns, lanes) * depth) {}

  std::int64_t matrices;
  std::int64_t columns;
  std::int64_t depth;
  std::int64_t matrix_stride;
};

/// Adds the copies that pack w: of its whole panels, and of the rest, padded to whole vectors.
Ref pack(Recipe<ConvProblem>& recipe, const Ref& w, const PackedFilters& filters,
         const Microkernels& kernels) {
  const Ref packed = recipe.scratch(DType::f32, {filters.matrices, filters.matrix_stride}, {0, 1},
                                    ConvProblem::position_of("w"));
  const int rank = w.rank();
  const Dims k_sizes = joined(part_of(w.shape, 2, rank), {w.size(1)});
  const Dims k_strides = joined(part_of(w.strides, 2, rank), {w.stride(1)});
  const auto copy_panels = [&](std::int64_t first, std::int64_t panels, std::int64_t width) {
    if (panels == 0 || width == 0) return;
    const auto shape_with = [&](std::int64_t columns) {
      return joined(joined({filters.matrices, panels}, k_sizes), {columns});
    };
    const Dims padded = shape_with(round_up(width, kernels.lanes()));
    Dims strides = dense_strides(padded, row_major_order(padded.size()));
    strides[0] = filters.matrix_stride;
    const Dims outer{filters.columns * w.stride(0), width * w.stride(0)};
    recipe.copy(w.slice(0, first, 1)
                    .with(shape_with(width), joined(joined(outer, k_strides), {w.stride(0)})),
                packed.slice(1, first * filters.depth, 1).with(padded, strides));
  };
  const std::int64_t rest = filters.columns % kernels.panel_width();
  copy_panels(0, filters.columns / kernels.panel_width(), kernels.panel_width());
  copy_panels(filters.columns - rest, 1, rest);
  return packed;
}

/// A task is a block of pixels by a strip of filters. The strip stays in the L2 cache, while each
/// tile of pixels passes along it.
class DirectConv final : public PlanFor<ConvProblem> {
 public:
  DirectConv(const ConvProblem& problem, std::vector<Region> regions, Product product,
             const Microkernels& kernels)
      : PlanFor("direct"),
        problem_(problem),
        regions_(std::move(regions)),
        is_dense_(product == Product::dense),
        filters_(problem, product, kernels.lanes()),
        multiplier_(problem, kernels, TileAxes::pixels_by_filters,
                    {.out = problem.out.stride(1), .residual = problem.residual.stride(1)}),
        pixels_(regions_.back().end),
        workers_(workers_for(problem)) {
    const std::int64_t panel = kernels.panel_width();
    const std::int64_t panels = divide_up(filters_.columns, panel);
    const std::int64_t most_panels =
        std::clamp<std::int64_t>(strip_floats / filters_.depth / panel, 1, strip_capacity / panel);
    // Filters that outgrow the cache are read once a block, so their blocks are long.
    streams_filters_ = is_dense_ && filters_.matrices * filters_.matrix_stride > 2 * strip_floats;
    const WindowAxis& across = problem.window.at(problem.x.rank() - 1);
    streams_pixels_ = across.stride <= problem.w.size(-1);
    if (streams_pixels_)
      lanewise_distance_ = across.stride * problem.x.stride(-1) * 4 * 2 * tile_rows;
    std::int64_t blocks =
        divide_up<std::int64_t>(pixels_, streams_filters_ ? PixelBlock::capacity : 96);
    // Where the images outweigh the filters, each worker has pixels of its own. They are then still
    // in its cache for the next layer.
    const std::int64_t image_floats = count_of(problem.x.shape) + count_of(problem.out.shape);
    if (2 * image_floats > count_of(problem.w.shape) && pixels_ >= 48 * workers_) {
      blocks = round_up(blocks, workers_);
    }
    std::int64_t strips = divide_up(panels, most_panels);
    // Several tasks a worker even out their ends.
    const std::int64_t wanted = workers_ > 1 ? divide_up(8 * workers_, filters_.matrices) : 1;
    if (is_dense_) strips = std::clamp(divide_up(wanted, blocks), strips, panels);
    blocks = std::max(blocks, divide_up(wanted, 2 * strips));
    block_pixels_ = round_up<std::int64_t>(divide_up(pixels_, blocks), tile_rows);
    strip_columns_ = divide_up(panels, strips) * panel;
    strips_ = divide_up(filters_.columns, strip_columns_);
  }

  std::size_t held_bytes() const override {
    std::size_t bytes = Plan::held_bytes() + sizeof *this;
    for (const Region& region : regions_)
      bytes += sizeof region + (region.runs.size() * sizeof(Run));
    return bytes;
  }

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    const EpilogueParams params{arguments};
    const std::int64_t strips = filters_.matrices * strips_;
    WorkStealing tasks{divide_up(pixels_, block_pixels_) * strips, workers_};
    parallel_chunks(workers_, [&](std::int64_t worker) {
      PixelBlock block;
      std::int64_t located = -1;
      tasks.work(worker, [&](std::int64_t task) {
        const std::int64_t begin = task / strips * block_pixels_;
        const std::int64_t end = std::min(begin + block_pixels_, pixels_);
        if (std::exchange(located, begin) != begin) block.locate(problem_, regions_, begin, end);
        run_task(arguments, params, block, begin, end, task % strips);
      });
    });
  }

 private:
  static constexpr std::int64_t strip_floats = 32 << 10;

  void run_task(const Arguments& arguments, const EpilogueParams& params, const PixelBlock& block,
                std::int64_t begin, std::int64_t end, std::int64_t strip) const {
    const std::int64_t matrix = strip / strips_;
    const std::int64_t column = strip % strips_ * strip_columns_;
    const std::int64_t columns = std::min(strip_columns_, filters_.columns - column);
    const std::int64_t filter = (matrix * filters_.columns) + column;
    const auto* const packed = reinterpret_cast<const float*>(arguments.data.w);
    const auto* const x = reinterpret_cast<const float*>(arguments.data.x);
    MicroTile tile;
    tile.a = x + (is_dense_ ? matrix * problem_.w.size(1) : column);
    tile.b = packed + (matrix * filters_.matrix_stride) + (column * filters_.depth);
    tile.depth = filters_.depth;
    tile.ahead = reinterpret_cast<const std::byte*>(tile.b);
    // A dense product fetches what comes next at an even pace, spread over its arithmetic.
    const std::int64_t steps = divide_up<std::int64_t>(end - begin, tile_rows) *
                               divide_up(columns, multiplier_.panel_width()) *
                               std::max<std::int64_t>(filters_.depth / prefetch_period, 1);
    const auto fetch = [&](const float* first, std::int64_t count) {
      tile.ahead = reinterpret_cast<const std::byte*>(first);
      tile.ahead_step = std::min<std::int64_t>(divide_up(4 * count, steps), 64);
    };
    const std::int64_t strips = filters_.matrices * strips_;
    if (!is_dense_) {
      tile.ahead_step = lanewise_distance_;
    } else if (streams_filters_) {
      const std::int64_t count = round_up(columns, multiplier_.lanes()) * filters_.depth;
      fetch(strip + 1 == strips ? packed : tile.b + count, count);
    } else if (const Region& interior = regions_.front();
               streams_pixels_ && end < interior.end && !interior.runs.empty()) {
      // The next block's windows reach as much further into x as this block's did.
      const std::int64_t last = block.x[end - begin - 1];
      const std::int64_t share = std::max<std::int64_t>(last - block.x[0], 0) / strips;
      fetch(x + last + interior.runs.back().a + (strip * share), share);
    }
    for (const Region& region : block.regions) {
      tile.runs = region.runs;
      tile.run_length = region.run_length;
      const std::int64_t stop = std::min(end, region.end) - begin;
      for (std::int64_t at = std::max(begin, region.begin) - begin; at < stop;) {
        const std::int64_t rows = next_tile_rows(stop - at);
        tile.a_rows = &block.x[at];
        multiplier_.run(params, tile,
                        {rows, columns, filter, &block.out[at], filter * problem_.out.stride(1),
                         &block.residual[at], filter * problem_.residual.stride(1)});
        at += rows;
      }
    }
  }

  ConvProblem problem_;
  std::vector<Region> regions_;
  bool is_dense_;
  PackedFilters filters_;
  TileMultiplier multiplier_;
  std::int64_t pixels_;
  std::int64_t workers_;
  bool streams_filters_;
  /// Whether the windows skip no pixels.
  bool streams_pixels_;
  /// In bytes, to the pixels of the tile after the next.
  std::int64_t lanewise_distance_ = 0;
  std::int64_t block_pixels_;
  std::int64_t strip_columns_;
  /// Of one matrix.
  std::int64_t strips_;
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
  if (x.dtype != DType::f32 || (x.stride(1) != 1 && x.size(1) > 1)) {
    operands.x = staged_as_f32(recipe, x, channels_last_order(x.rank()));
  }
  // A transposing copy is quicker than the epilogue's scattered stores.
  const Ref out = operands.out;
  const bool transposes =
      out.stride(1) != 1 && !problem.residual && problem.epilogue.beta == ScalarUse::none;
  if (transposes)
    operands.out = recipe.scratch(out.dtype, out.shape, channels_last_order(x.rank()));
  ConvProblem staged = problem;
  staged.x = operands.x;
  staged.out = operands.out;
  const Product product = product_for(problem, lanes);
  auto regions = regions_of(staged, product == Product::dense);
  if (!regions) return refusal("its windows meet the padding in too many ways");
  const Microkernels kernels{lanes, product};
  operands.w = pack(recipe, operands.w, {problem, product, lanes}, kernels);
  recipe.step<ConvProblem>(
      std::make_shared<DirectConv>(staged, std::move(*regions), product, kernels), operands,
      scalars_for(problem.epilogue));
  if (transposes) recipe.copy(operands.out, out);
  return or_tiled(recipe.finish("direct"), problem, planner);
}

}  // namespace gemmet::detail::cpu

// A convolution on channels-first images. A tile's rows are filters, read where they lie, and its
// columns are pixels. Each worker packs a strip of the im2col matrix into its L2 cache, and passes
// the filters along it.

#include "backends/cpu/common/work_stealing.hpp"
#include "backends/cpu/conv/candidates.hpp"
#include "backends/cpu/conv/row_packer.hpp"
#include "backends/cpu/conv/staging.hpp"
#include "backends/cpu/conv/tile_multiplier.hpp"
#include "core/integers.hpp"
#include "rewrites/conv_as_matmul.hpp"

namespace gemmet::detail::cpu {
namespace {

/// From one pixel of an image to the next, if they are evenly spaced.
std::optional<std::int64_t> pixel_stride_of(const Operand& image) {
  if (!image) return 0;
  const Dims sizes = part_of(image.shape, 2, image.rank());
  if (count_of(sizes) == 1) return 1;
  const auto strides =
      reshaped_strides(sizes, part_of(image.strides, 2, image.rank()), {count_of(sizes)});
  return strides ? std::optional{(*strides)[0]} : std::nullopt;
}

/// How the work is cut. A task is a strip of one group of one image, by a chunk of its filters.
struct Strips {
  Strips(const ConvProblem& problem, const Microkernels& kernels)
      : pixels(count_of(part_of(problem.out.shape, 2, problem.out.rank()))),
        depth(count_of(problem.w.shape) / problem.w.size(0)),
        filters(problem.w.size(0) / problem.groups),
        workers(workers_for(problem)) {
    constexpr std::int64_t strip_floats = 48 << 10;
    const std::int64_t panel = kernels.panel_width();
    const std::int64_t panels = divide_up(pixels, panel);
    const std::int64_t planes = problem.x.size(0) * problem.groups;
    const std::int64_t most_panels =
        std::clamp<std::int64_t>(strip_floats / depth / panel, 1, strip_capacity / panel);
    count = std::clamp(divide_up(workers, planes), divide_up(panels, most_panels), panels);
    columns = divide_up(panels, count) * panel;
    count = divide_up(pixels, columns);
    // A worker that takes over a chunk packs its strip again, so a chunk is not very short.
    const std::int64_t wanted = workers > 1 ? divide_up(8 * workers, planes * count) : 1;
    chunk_filters =
        round_up<std::int64_t>(std::max<std::int64_t>(divide_up(filters, wanted), 48), tile_rows);
    chunks = divide_up(filters, chunk_filters);
  }

  std::int64_t pixels;
  std::int64_t depth;
  std::int64_t filters;
  std::int64_t workers;
  /// In one image.
  std::int64_t count;
  std::int64_t columns;
  std::int64_t chunk_filters;
  std::int64_t chunks;
};

class Im2colConv final : public PlanFor<ConvProblem> {
 public:
  Im2colConv(const ConvProblem& problem, const Microkernels& kernels, const Strips& strips)
      : PlanFor("im2col", static_cast<std::size_t>(strips.workers * strips.columns * strips.depth) *
                              sizeof(float)),
        problem_(problem),
        strips_(strips),
        column_strides_{.out = *pixel_stride_of(problem.out),
                        .residual = *pixel_stride_of(problem.residual)},
        multiplier_(problem, kernels, TileAxes::filters_by_pixels, column_strides_),
        packer_(static_cast<int>(kernels.lanes()), problem.window.at(problem.x.rank() - 1).stride),
        image_(part_of(problem.x.shape, 2, problem.x.rank())),
        outputs_(part_of(problem.out.shape, 2, problem.x.rank())),
        taps_(part_of(problem.w.shape, 2, problem.x.rank())) {
    // Under a 1x1 filter with no stride, a dense plane is one long row.
    const bool is_unstrided = std::ranges::all_of(
        problem.window.axes, [](const WindowAxis& axis) { return axis.stride == 1; });
    if (is_pointwise(problem) && is_unstrided && pixel_stride_of(problem.x) == 1) {
      image_ = outputs_ = joined(filled(outputs_.size() - 1, 1), {strips.pixels});
    }
    for (int row = 0; row < tile_rows; ++row) {
      filter_rows_[row] = row * strips.depth;
      out_rows_[row] = row * problem.out.stride(1);
      residual_rows_[row] = row * problem.residual.stride(1);
    }
  }

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    const EpilogueParams params{arguments};
    const Dims sizes{problem_.x.size(0), problem_.groups, strips_.count};
    WorkStealing tasks{count_of(sizes) * strips_.chunks, strips_.workers};
    parallel_chunks(strips_.workers, [&](std::int64_t worker) {
      float* const packed = reinterpret_cast<float*>(arguments.workspace) +
                            (worker * strips_.columns * strips_.depth);
      std::int64_t held = -1;
      tasks.work(worker, [&](std::int64_t task) {
        const std::int64_t number = task / strips_.chunks;
        const Dims index = index_at(number, sizes);
        const std::int64_t pixel = index[2] * strips_.columns;
        const Strip strip{index[0], index[1], pixel,
                          std::min(strips_.columns, strips_.pixels - pixel), packed};
        if (std::exchange(held, number) != number) pack(arguments, strip);
        multiply(arguments, params, strip, task % strips_.chunks * strips_.chunk_filters);
      });
    });
  }

 private:
  struct Strip {
    std::int64_t image;
    std::int64_t group;
    std::int64_t first_pixel;
    std::int64_t columns;
    float* packed;
  };

  /// The pixels of one vector that lie in one row of out.
  struct Segment {
    /// Where lane 0's window would start, along each spatial dimension.
    std::array<std::int64_t, max_spatial_rank> origin;
    /// The offset of the row of x under the current row of taps, unless that is padding.
    std::optional<std::int64_t> row;
    std::int32_t column;
    std::int16_t begin;
    std::int16_t end;
  };
  static constexpr std::size_t most_segments = 64;

  /// Panel by panel, so that the stores are sequential.
  void pack(const Arguments& arguments, const Strip& strip) const {
    const Operand& x = problem_.x;
    const float* const planes = reinterpret_cast<const float*>(arguments.data.x) +
                                (strip.image * x.stride(0)) +
                                (strip.group * problem_.w.size(1) * x.stride(1));
    std::array<Segment, most_segments> segments;
    Dims pixel = index_at(strip.first_pixel, outputs_);
    for (std::int64_t column = 0; column < strip.columns; column += multiplier_.panel_width()) {
      const std::int64_t columns = std::min(multiplier_.panel_width(), strip.columns - column);
      pack_panel(planes, segments_from(pixel, columns, segments.data()),
                 round_up(columns, multiplier_.lanes()), strip.packed + (column * strips_.depth));
    }
  }

  /// It moves `pixel` past them.
  std::span<Segment> segments_from(Dims& pixel, std::int64_t columns, Segment* const first) const {
    const std::int64_t lanes = multiplier_.lanes();
    const int last = outputs_.size() - 1;
    Segment* next = first;
    for (std::int64_t column = 0; column < columns; ++next, advance(pixel, outputs_)) {
      const std::int64_t lane = column & (lanes - 1);
      const std::int64_t length =
          std::min({lanes - lane, outputs_[last] - pixel[last], columns - column});
      for (int axis = 0; axis <= last; ++axis) {
        const WindowAxis& window = problem_.window.at(axis + 2);
        next->origin[axis] =
            ((pixel[axis] - (axis == last ? lane : 0)) * window.stride) - window.before;
      }
      next->column = static_cast<std::int32_t>(column - lane);
      next->begin = static_cast<std::int16_t>(lane);
      next->end = static_cast<std::int16_t>(lane + length);
      column += length;
      pixel[last] += length - 1;
    }
    return {first, next};
  }

  void find_row(Segment& segment, const Dims& tap) const {
    segment.row = 0;
    for (int axis = 0; axis < tap.size(); ++axis) {
      const std::int64_t at =
          segment.origin[axis] + (tap[axis] * problem_.window.at(axis + 2).dilation);
      if (at < 0 || at >= image_[axis]) return segment.row.reset();
      *segment.row += at * problem_.x.stride(axis + 2);
    }
  }

  /// Lists the pieces of one channel's taps, and packs each channel by that list.
  void pack_panel(const float* planes, std::span<Segment> segments, std::int64_t width,
                  float* packed) const {
    const int last = outputs_.size() - 1;
    const std::int64_t dilation = problem_.window.at(last + 2).dilation;
    const std::int64_t extent = taps_[last] * dilation;
    const std::int64_t size = image_[last];
    const RowPacker packer = packer_;
    const RowPacker::Repeats channels{problem_.w.size(1), problem_.x.stride(1),
                                      count_of(taps_) * width};
    std::array<Piece, 8 * most_segments> pieces;
    Piece* next = pieces.data();
    std::int64_t destination = 0;
    for (Dims tap = filled(last, 0); destination < channels.destination_step;
         advance(tap, rows_of_taps_)) {
      for (Segment& segment : segments) find_row(segment, tap);
      for (std::int64_t shift = 0; shift < extent; shift += dilation, destination += width) {
        if (next > &pieces[pieces.size() - most_segments]) {
          packer.pack({pieces.data(), std::exchange(next, pieces.data())}, planes, packed,
                      channels);
        }
        for (const Segment& segment : segments) {
          const std::int64_t start = segment.origin[last] + shift;
          const LaneMask lanes =
              segment.row ? packer.mask(segment.begin, segment.end, start, size) : 0;
          // A masked load that would fault is slow, though no lane of it is read.
          const std::int64_t source = lanes != 0 ? *segment.row + start : 0;
          // Where x and out have rows of one length, the rows of a vector are one load.
          if (segment.begin > 0 && (lanes == 0 || source == next[-1].source)) {
            next[-1].lanes |= lanes;
          } else {
            *next++ = {source, static_cast<std::int32_t>(destination + segment.column), lanes,
                       segment.begin > 0};
          }
        }
      }
    }
    packer.pack({pieces.data(), next}, planes, packed, channels);
  }

  void multiply(const Arguments& arguments, const EpilogueParams& params, const Strip& strip,
                std::int64_t begin) const {
    const TapRun whole{0, 0};
    MicroTile tile;
    tile.a_rows = filter_rows_.data();
    tile.runs = {&whole, 1};
    tile.run_length = tile.depth = strips_.depth;
    tile.b = strip.packed;
    tile.ahead = reinterpret_cast<const std::byte*>(tile.b);
    const std::int64_t end = std::min(begin + strips_.chunk_filters, strips_.filters);
    for (std::int64_t at = begin; at < end;) {
      const std::int64_t rows = next_tile_rows(end - at);
      const std::int64_t filter = (strip.group * strips_.filters) + at;
      const auto offset = [&](const Operand& image, std::int64_t pixel_stride) {
        return (strip.image * image.stride(0)) + (filter * image.stride(1)) +
               (strip.first_pixel * pixel_stride);
      };
      tile.a = reinterpret_cast<const float*>(arguments.data.w) + (filter * strips_.depth);
      multiplier_.run(
          params, tile,
          {rows, strip.columns, filter, out_rows_.data(), offset(problem_.out, column_strides_.out),
           residual_rows_.data(), offset(problem_.residual, column_strides_.residual)});
      at += rows;
    }
  }

  ConvProblem problem_;
  Strips strips_;
  OutputOperands<std::int64_t> column_strides_;
  TileMultiplier multiplier_;
  RowPacker packer_;
  /// The spatial sizes of x, out and w.
  Dims image_;
  Dims outputs_;
  Dims taps_;
  /// All but the last of `taps_`.
  Dims rows_of_taps_ = without(taps_, taps_.size() - 1);
  std::array<std::int64_t, tile_rows> filter_rows_{};
  std::array<std::int64_t, tile_rows> out_rows_{};
  std::array<std::int64_t, tile_rows> residual_rows_{};
};

}  // namespace

Offer im2col_conv(const ConvProblem& problem, const Planner& planner) {
  const int lanes = lanes_for(problem, planner);
  if (lanes == 0) return refusal(no_microkernel);
  if (!pixel_stride_of(problem.out) || !pixel_stride_of(problem.residual)) {
    return refusal("out's pixels are not evenly spaced");
  }
  const Microkernels kernels{lanes, Product::dense};
  const Strips strips{problem, kernels};
  const WindowAxis& across = problem.window.at(problem.x.rank() - 1);
  if (strips.depth > int32_limit / strip_capacity ||
      std::max(across.stride, across.dilation) > int32_limit) {
    return refusal("the filters or the stride are too long");
  }
  return offer_planar(problem, planner, [&](const ConvProblem& staged) {
    return std::make_shared<Im2colConv>(staged, kernels, strips);
  });
}

}  // namespace gemmet::detail::cpu

// A depthwise convolution, vectorised along the channels. A band of rows of each vector's channels
// is copied to f32 with its padding, so a tile is as long at the border as inside, and its loads
// are contiguous. Converting, transposing and the activation work on the band, in the cache.

#include "backends/cpu/common/work_stealing.hpp"
#include "backends/cpu/conv/candidates.hpp"
#include "backends/cpu/conv/depthwise_kernels.hpp"
#include "backends/cpu/conv/packed_filters.hpp"
#include "backends/cpu/conv/tile_multiplier.hpp"
#include "backends/cpu/elementwise/transpose.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cpu {
namespace {

constexpr std::int64_t most_vectors = 32;

/// A worker's buffers, in floats: a band of x and one of out for each vector of a task's channels,
/// and room to stage one band.
struct BandLayout {
  BandLayout(const ConvProblem& problem, std::int64_t lanes) : workers(workers_for(problem)) {
    const WindowAxis down = problem.axis(2);
    const WindowAxis across = problem.axis(3);
    const std::int64_t out_pitch = problem.out.size(3) * lanes;
    x_pitch = std::max(across.span(problem.out.size(3)), across.before + problem.x.size(3)) * lanes;
    // Neighbouring bands both copy the rows that their windows share, so a band is never thin.
    constexpr std::int64_t cached_floats = 8 << 10;
    const std::int64_t most = std::max(cached_floats / ((down.stride * x_pitch) + out_pitch),
                                       2 * down.span() / down.stride);
    const std::int64_t height = problem.out.size(2);
    const std::int64_t planes = problem.x.size(0) * divide_up(problem.x.size(1), lanes);
    bands =
        std::max(divide_up(height, std::max<std::int64_t>(most, 1)), divide_up(workers, planes));
    rows = divide_up(height, bands);
    bands = divide_up(height, rows);
    out = round_up<std::int64_t>(std::min(down.span(rows), problem.x.size(2)) * x_pitch, 16);
    const std::int64_t out_floats = round_up<std::int64_t>(rows * out_pitch, 16);
    // An odd count of cache lines, so that the vectors' bands lie in different sets.
    step = (out + out_floats) | 16;
    if (problem.x.stride(1) == 1 || problem.out.stride(1) == 1) {
      // A task takes whole cache lines of each pixel, and as many as L2 holds. With a power of two
      // of channels the pixels share a few sets, so a line would be evicted between its vectors.
      const auto per_line = divide_up<std::int64_t>(64, lanes * bytes_of(problem.x.dtype));
      const std::int64_t fitting =
          std::min({4 * cached_floats / step, planes / (4 * workers), most_vectors});
      vectors =
          std::max(fitting - (fitting % per_line), planes >= per_line * workers ? per_line : 1);
      vectors = std::min(vectors, divide_up(problem.x.size(1), lanes));
    }
    staged = vectors * step;
    end = staged + std::max(out, out_floats);
  }

  std::int64_t workers;
  std::int64_t x_pitch;
  /// Of out.
  std::int64_t bands;
  std::int64_t rows;
  std::int64_t vectors = 1;
  /// From one vector's bands to the next's. That of x comes first.
  std::int64_t step;
  std::int64_t out;
  std::int64_t staged;
  std::int64_t end;
};

/// Some rows of some channels of one image.
struct BandPlace {
  std::int64_t image;
  std::int64_t channel;
  std::int64_t channels;
  std::int64_t row;
  std::int64_t rows;
};

/// x or out, which is channels-last or has dense planes.
class BandedImage {
 public:
  BandedImage(const Operand& image, int lanes, MoveBand move)
      : image_(image),
        bytes_(bytes_of(image.dtype)),
        lanes_(lanes),
        move_(move),
        transpose_(tile_transposer(image.dtype)) {}

  static bool takes(const Operand& image) {
    return image.stride(1) == 1 ||
           is_dense(part_of(image.shape, 2, 4), part_of(image.strides, 2, 4), {0, 1});
  }

  void load(std::byte* data, const BandPlace& place, const Bands& bands, std::byte* staged) const {
    move_all(data, place, bands, [&](const BandPlace& part, const Bands& band) {
      const PixelRows pixels = pixels_at(data, part);
      const PixelRows vectors = dense(staged, part);
      const std::int64_t count = pixels.rows * pixels.columns;
      // What was left in the idle lanes might be subnormal, and so slow.
      if (part.channels < lanes_) std::fill_n(staged, count * lanes_ * bytes_, std::byte{});
      if (image_.stride(1) != 1) {
        transpose_({pixels.first, image_.stride(1), staged, lanes_, part.channels, count});
      } else {
        copy_channels(pixels, vectors, part.channels);
      }
      move_(&vectors, &band);
    });
  }

  void store(std::byte* data, const BandPlace& place, const Bands& bands, std::byte* staged) const {
    move_all(data, place, bands, [&](const BandPlace& part, const Bands& band) {
      const PixelRows pixels = pixels_at(data, part);
      const PixelRows vectors = dense(staged, part);
      move_(&vectors, &band);
      if (image_.stride(1) != 1) {
        transpose_({staged, lanes_, pixels.first, image_.stride(1), pixels.rows * pixels.columns,
                    part.channels});
      } else {
        copy_channels(vectors, pixels, part.channels);
      }
    });
  }

 private:
  /// Moves the channels that are whole vectors as they lie, and has `stage` move each other band.
  template <class Stage>
  void move_all(std::byte* data, const BandPlace& place, Bands bands, const Stage& stage) const {
    const std::int64_t count = bands.count;
    bands.count = image_.stride(1) == 1 ? place.channels / lanes_ : 0;
    if (bands.count > 0) {
      const PixelRows pixels = pixels_at(data, place);
      move_(&pixels, &bands);
    }
    for (std::int64_t vector = bands.count; vector < count; ++vector) {
      BandPlace part = place;
      part.channel += vector * lanes_;
      part.channels = std::min(lanes_, place.channels - (vector * lanes_));
      stage(part, Bands{bands.first + (vector * bands.step), bands.pitch, 1, bands.step});
    }
  }

  PixelRows pixels_at(std::byte* data, const BandPlace& place) const {
    const std::int64_t offset = (place.image * image_.stride(0)) +
                                (place.channel * image_.stride(1)) + (place.row * image_.stride(2));
    return {data + (offset * bytes_), image_.stride(2), image_.stride(3), place.rows,
            image_.size(3)};
  }

  PixelRows dense(std::byte* first, const BandPlace& place) const {
    return {first, image_.size(3) * lanes_, lanes_, place.rows, image_.size(3)};
  }

  void copy_channels(const PixelRows from, const PixelRows to, std::int64_t channels) const {
    for (std::int64_t row = 0; row < from.rows; ++row) {
      for (std::int64_t column = 0; column < from.columns; ++column) {
        const auto at = [&](const PixelRows& pixels) {
          return pixels.first +
                 (((row * pixels.row_stride) + (column * pixels.pixel_stride)) * bytes_);
        };
        std::copy_n(at(from), channels * bytes_, at(to));
      }
    }
  }

  Operand image_;
  std::int64_t bytes_;
  std::int64_t lanes_;
  MoveBand move_;
  Transpose transpose_;
};

class DepthwiseConv final : public PlanFor<ConvProblem> {
 public:
  DepthwiseConv(const ConvProblem& problem, int lanes, const BandLayout& layout)
      : PlanFor("depthwise", static_cast<std::size_t>(layout.workers * layout.end) * sizeof(float)),
        problem_(problem),
        lanes_(lanes),
        layout_(layout),
        down_(problem.axis(2)),
        x_(problem.x, lanes, band_loader(lanes, problem.x.dtype)),
        out_(problem.out, lanes, band_storer(lanes, problem.out.dtype)),
        multiply_(lanes, down_, problem.axis(3)),
        load_bias_(problem.bias ? row_loader(problem.bias) : nullptr),
        activate_(problem.epilogue.has_activation() ? row_activator(DType::f32) : nullptr) {}

  std::size_t held_bytes() const override { return sizeof *this; }

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    const std::int64_t channels = problem_.x.size(1);
    const std::int64_t width = layout_.vectors * lanes_;
    const std::int64_t parts = divide_up(channels, width);
    WorkStealing tasks{problem_.x.size(0) * layout_.bands * parts, layout_.workers};
    parallel_chunks(layout_.workers, [&](std::int64_t worker) {
      float* const buffers = reinterpret_cast<float*>(arguments.workspace) + (worker * layout_.end);
      // No band overwrites the padding.
      for (std::int64_t vector = 0; vector < layout_.vectors; ++vector) {
        std::fill_n(buffers + (vector * layout_.step), layout_.out, 0.0F);
      }
      tasks.work(worker, [&](std::int64_t task) {
        const std::int64_t channel = task % parts * width;
        const std::int64_t row = task / parts % layout_.bands * layout_.rows;
        run_band(arguments, buffers,
                 {task / parts / layout_.bands, channel, std::min(width, channels - channel), row,
                  std::min(layout_.rows, problem_.out.size(2) - row)});
      });
    });
  }

 private:
  void run_band(const Arguments& arguments, float* buffers, const BandPlace& place) const {
    auto* const staged = reinterpret_cast<std::byte*>(buffers + layout_.staged);
    const std::int64_t top = (place.row * down_.stride) - down_.before;
    const std::int64_t height = problem_.x.size(2);
    BandPlace source = place;
    source.row = std::clamp<std::int64_t>(top, 0, height);
    source.rows = std::clamp<std::int64_t>(top + down_.span(place.rows), 0, height) - source.row;
    const std::int64_t vectors = divide_up(place.channels, lanes_);
    if (source.rows > 0) {
      float* const first = buffers + (problem_.window.at(3).before * lanes_);
      x_.load(arguments.data.x, source, {first, layout_.x_pitch, vectors, layout_.step}, staged);
    }
    alignas(64) std::array<float, 16 * most_vectors> bias{};
    if (load_bias_ != nullptr) {
      const Operand& given = problem_.bias;
      load_bias_(arguments.data.bias + (place.channel * given.stride(1) * bytes_of(given.dtype)),
                 given.stride(1), place.channels, reinterpret_cast<std::byte*>(bias.data()));
    }
    const std::int64_t taps = problem_.w.size(2) * problem_.w.size(3);
    const std::int64_t columns = problem_.out.size(3);
    const auto* const filters = reinterpret_cast<const float*>(arguments.data.w);
    for (std::int64_t vector = 0; vector < vectors; ++vector) {
      const std::int64_t channel = vector * lanes_;
      float* const band = buffers + (vector * layout_.step);
      float* const sums = band + layout_.out;
      multiply_({band, layout_.x_pitch, source.rows, top - source.row,
                 filters + ((place.channel + channel) * taps), bias.data() + channel, sums,
                 place.rows, columns});
      if (activate_ != nullptr) {
        auto* const values = reinterpret_cast<std::byte*>(sums);
        activate_(problem_.epilogue.activation, values, place.rows * columns * lanes_, values);
      }
    }
    out_.store(arguments.data.out, place,
               {buffers + layout_.out, columns * lanes_, vectors, layout_.step}, staged);
  }

  ConvProblem problem_;
  std::int64_t lanes_;
  BandLayout layout_;
  WindowAxis down_;
  BandedImage x_;
  BandedImage out_;
  BandMultiplier multiply_;
  /// These two are null if there is nothing to do.
  LoadRow load_bias_;
  ActivateRow activate_;
};

}  // namespace

Offer depthwise_conv(const ConvProblem& problem, const Planner& planner) {
  const int lanes = lanes_for(problem, planner);
  if (lanes == 0) return refusal(no_microkernel);
  if (product_for(problem, lanes) != Product::depthwise) return refusal("it is not depthwise");
  if (problem.residual || problem.epilogue.has_scalars()) {
    return refusal("it has a residual, an alpha or a beta");
  }
  if (problem.x.rank() != 4 || problem.window.at(3).stride > 2) {
    return refusal("it has three spatial dimensions, or a stride over 2");
  }
  if (!BandedImage::takes(problem.x) || !BandedImage::takes(problem.out)) {
    return refusal("an image has neither contiguous channels nor dense planes");
  }
  for (const int dim : {2, 3}) {
    const WindowAxis axis = problem.axis(dim);
    if (std::max({axis.before, axis.stride, axis.span()}) > 1024 ||
        std::max(problem.x.size(3), problem.out.size(3)) > 1024) {
      return refusal("the windows or the rows are too long");
    }
  }
  Recipe recipe{problem, planner};
  Refs<ConvProblem> operands = recipe.operands();
  operands.w = PackedFilters{problem, Product::depthwise, lanes}.pack(
      recipe, operands.w, Microkernels{lanes, Product::depthwise});
  recipe.step<ConvProblem>(
      std::make_shared<DepthwiseConv>(problem, lanes, BandLayout{problem, lanes}), operands);
  return recipe.finish("depthwise");
}

}  // namespace gemmet::detail::cpu

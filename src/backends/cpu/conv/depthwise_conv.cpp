// A depthwise convolution, vectorised along the channels. A band of rows of one vector's channels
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

/// A worker's buffers, in floats: the bands of x and of out, and room to stage either.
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
    staged = out + out_floats;
    end = staged + std::max(out, out_floats);
  }

  std::int64_t workers;
  std::int64_t x_pitch;
  /// Of out.
  std::int64_t bands;
  std::int64_t rows;
  /// The band of x comes first.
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

  void load(std::byte* data, const BandPlace& place, float* band, std::int64_t pitch,
            std::byte* staged) const {
    PixelRows pixels = pixels_at(data, place);
    if (is_staged(place)) {
      const std::int64_t count = pixels.rows * pixels.columns;
      // What was left in the idle lanes might be subnormal, and so slow.
      if (place.channels < lanes_) std::fill_n(staged, count * lanes_ * bytes_, std::byte{});
      if (image_.stride(1) != 1) {
        transpose_({pixels.first, image_.stride(1), staged, lanes_, place.channels, count});
      } else {
        copy_channels(pixels, dense(staged, place), place.channels);
      }
      pixels = dense(staged, place);
    }
    move_(&pixels, band, pitch);
  }

  void store(std::byte* data, const BandPlace& place, float* band, std::byte* staged) const {
    const PixelRows pixels = pixels_at(data, place);
    const PixelRows vectors = is_staged(place) ? dense(staged, place) : pixels;
    move_(&vectors, band, pixels.columns * lanes_);
    if (image_.stride(1) != 1) {
      transpose_({staged, lanes_, pixels.first, image_.stride(1), pixels.rows * pixels.columns,
                  place.channels});
    } else if (is_staged(place)) {
      copy_channels(vectors, pixels, place.channels);
    }
  }

 private:
  /// Whether its pixels are not whole vectors as they lie.
  bool is_staged(const BandPlace& place) const {
    return image_.stride(1) != 1 || place.channels < lanes_;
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
    const std::int64_t vectors = divide_up(channels, lanes_);
    WorkStealing tasks{problem_.x.size(0) * layout_.bands * vectors, layout_.workers};
    parallel_chunks(layout_.workers, [&](std::int64_t worker) {
      float* const buffers = reinterpret_cast<float*>(arguments.workspace) + (worker * layout_.end);
      // No band overwrites the padding.
      std::fill_n(buffers, layout_.out, 0.0F);
      tasks.work(worker, [&](std::int64_t task) {
        const std::int64_t channel = task % vectors * lanes_;
        const std::int64_t row = task / vectors % layout_.bands * layout_.rows;
        run_band(arguments, buffers,
                 {task / vectors / layout_.bands, channel, std::min(lanes_, channels - channel),
                  row, std::min(layout_.rows, problem_.out.size(2) - row)});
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
    if (source.rows > 0) {
      x_.load(arguments.data.x, source, buffers + (problem_.window.at(3).before * lanes_),
              layout_.x_pitch, staged);
    }
    alignas(64) std::array<float, 16> bias{};
    if (load_bias_ != nullptr) {
      const Operand& given = problem_.bias;
      load_bias_(arguments.data.bias + (place.channel * given.stride(1) * bytes_of(given.dtype)),
                 given.stride(1), place.channels, reinterpret_cast<std::byte*>(bias.data()));
    }
    const std::int64_t taps = problem_.w.size(2) * problem_.w.size(3);
    const std::int64_t columns = problem_.out.size(3);
    float* const sums = buffers + layout_.out;
    multiply_({buffers, layout_.x_pitch, source.rows, top - source.row,
               reinterpret_cast<const float*>(arguments.data.w) + (place.channel * taps),
               bias.data(), sums, place.rows, columns});
    if (activate_ != nullptr) {
      auto* const values = reinterpret_cast<std::byte*>(sums);
      activate_(problem_.epilogue.activation, values, place.rows * columns * lanes_, values);
    }
    out_.store(arguments.data.out, place, sums, staged);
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

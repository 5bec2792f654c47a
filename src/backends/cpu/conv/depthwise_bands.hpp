#pragma once

// How a depthwise convolution and its filter gradient copy their images, a band of rows at a time.

#include "backends/cpu/conv/depthwise_kernels.hpp"
#include "backends/cpu/conv/tile_multiplier.hpp"
#include "backends/cpu/elementwise/transpose.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cpu {

inline constexpr std::int64_t most_vectors = 32;

/// Some rows of some channels of one image.
struct BandPlace {
  std::int64_t image;
  std::int64_t channel;
  std::int64_t channels;
  std::int64_t row;
  std::int64_t rows;
};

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
    width = vectors * lanes;
    places = problem.x.size(0) * bands * divide_up(problem.x.size(1), width);
  }

  std::size_t bytes() const { return static_cast<std::size_t>(workers * end) * sizeof(float); }

  /// It clears the padding, which no band overwrites.
  float* buffers_of(std::int64_t worker, std::byte* workspace) const {
    float* const buffers = reinterpret_cast<float*>(workspace) + (worker * end);
    for (std::int64_t vector = 0; vector < vectors; ++vector) {
      std::fill_n(buffers + (vector * step), out, 0.0F);
    }
    return buffers;
  }

  /// In out.
  BandPlace place_at(const ConvProblem& problem, std::int64_t number) const {
    const std::int64_t channels = problem.x.size(1);
    const std::int64_t parts = divide_up(channels, width);
    const std::int64_t channel = number % parts * width;
    const std::int64_t row = number / parts % bands * rows;
    return {number / parts / bands, channel, std::min(width, channels - channel), row,
            std::min(rows, problem.out.size(2) - row)};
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
  /// The channels of one place, and how many places there are.
  std::int64_t width;
  std::int64_t places;
};

/// The rows of x that a band holds, and the one, perhaps negative, at which the first window
/// starts.
struct LoadedRows {
  std::int64_t count;
  std::int64_t top;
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

  /// Loads the rows of x that the windows of a place in out hold.
  LoadedRows load_windows(const ConvProblem& problem, const BandLayout& layout, std::byte* data,
                          const BandPlace& place, float* buffers) const {
    const WindowAxis down = problem.axis(2);
    const std::int64_t top = (place.row * down.stride) - down.before;
    const std::int64_t height = image_.size(2);
    BandPlace source = place;
    source.row = std::clamp<std::int64_t>(top, 0, height);
    source.rows = std::clamp<std::int64_t>(top + down.span(place.rows), 0, height) - source.row;
    if (source.rows > 0) {
      float* const first = buffers + (problem.window.at(3).before * lanes_);
      load(data, source, {first, layout.x_pitch, divide_up(place.channels, lanes_), layout.step},
           reinterpret_cast<std::byte*>(buffers + layout.staged));
    }
    return {source.rows, top - source.row};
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

/// Null if a depthwise convolution's images can be cut into bands.
inline const char* what_bands_lack(const ConvProblem& problem) {
  if (problem.x.rank() != 4 || problem.window.at(3).stride > 2) {
    return "it has three spatial dimensions, or a stride over 2";
  }
  if (!BandedImage::takes(problem.x) || !BandedImage::takes(problem.out)) {
    return "an image has neither contiguous channels nor dense planes";
  }
  for (const int dim : {2, 3}) {
    const WindowAxis axis = problem.axis(dim);
    if (std::max({axis.before, axis.stride, axis.span()}) > 1024 ||
        std::max(problem.x.size(3), problem.out.size(3)) > 1024) {
      return "the windows or the rows are too long";
    }
  }
  return nullptr;
}

}  // namespace gemmet::detail::cpu

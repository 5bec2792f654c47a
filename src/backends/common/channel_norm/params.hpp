#pragma once

// A channel norm as the CPU's loops and the GPU's kernels see it. C++17, for nvcc.
//
// A group is what shares a mean and a variance: some channels of one image, or in a batch norm one
// channel of all images. A pass over x leaves partial sums for each channel, a merge adds those in
// a fixed order, and a second pass writes the results.

#include <cstdint>
#include <gemmet/activation.hpp>
#include <gemmet/dtype.hpp>

namespace gemmet::detail::channel_norm {

/// max_rank, whose header is C++20.
inline constexpr int most_dims = 8;

/// An operand of x's shape. `data` is null if it is absent.
struct Image {
  void* data = nullptr;
  DType dtype = DType::f32;
  std::int64_t strides[most_dims] = {};
};

/// One with a value for each channel, or for each group of each image.
struct List {
  void* data = nullptr;
  DType dtype = DType::f32;
  std::int64_t stride = 0;
  std::int64_t image_stride = 0;
};

/// Forward, of the deviations from the group's pivot, and of their squares. Backward, of
/// dz and of dz times the normalised x, where dz is the gradient of the activation's input.
struct alignas(16) Sums {
  double first;
  double second;
};

/// `mean` is rounded to the accumulator's dtype, and `rest` is what that took off.
struct Statistics {
  double mean;
  double rest;
  double inverse_deviation;
};

enum class Source : std::uint8_t {
  /// From x, into `Params::statistics`.
  computed,
  /// From `mean` and `inverse_deviation`, which the forward call wrote.
  saved,
  /// From `mean` and `variance`, which are constants.
  given,
};

struct Params {
  Image x;
  Image residual;
  Image dout;
  /// Backward, this is dx.
  Image out;
  Image dresidual;
  List scale;
  List bias;
  List mean;
  List variance;
  List inverse_deviation;
  List running_mean;
  List running_variance;
  List dscale;
  List dbias;

  int rank = 3;
  std::int64_t shape[most_dims] = {};
  /// How many images have groups of their own: all, or in a batch norm the batch as one.
  std::int64_t sets = 1;
  /// Of a set.
  std::int64_t groups = 1;
  std::int64_t group_channels = 1;
  /// The elements of a group in one of its channels.
  std::int64_t channel_size = 1;

  Source source = Source::computed;
  /// Whether to normalise by the statistics as they are saved, so that the backward pass finds
  /// each element on the same side of the activation's kink.
  bool rounds_statistics = false;
  /// Whether deviations are from the mean in `statistics`, rather than from the first element.
  bool pivots_on_mean = false;
  bool accumulate = false;
  Activation activation;
  double epsilon = 0;
  double momentum = 0;

  /// [sets, partial_rows, C]. It is null in a pass that sums nothing.
  Sums* partials = nullptr;
  int partial_rows = 0;
  /// These two are [sets, groups]. The second has the means of the backward sums times the scale,
  /// and is null where dx does not depend on them.
  Statistics* statistics = nullptr;
  Sums* projections = nullptr;
};

enum class Pass : std::uint8_t { moments, merge_moments, normalise, gradient, merge_gradients };

}  // namespace gemmet::detail::channel_norm

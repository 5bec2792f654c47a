#include "backends/cuda/conv/mosaic/layer.hpp"

#include <numeric>
#include <span>

#include "backends/cuda/common/candidates.hpp"
#include "backends/cuda/conv/geometry.hpp"
#include "backends/cuda/conv/gradients/own.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cuda::mosaic {
namespace {

using kernels::Divisor;
using kernels::mosaic::Axis;
using kernels::mosaic::Image;
using kernels::mosaic::octet;
using kernels::mosaic::Shape;

/// A convolution from x to y along one axis, after x has been upsampled.
struct Slide {
  WindowAxis window;
  std::int64_t upsampling = 1;
};

/// These keep every place in a mosaic, and every index of a job, within 32 bits.
bool is_in_range(const ConvProblem& conv) {
  constexpr std::int64_t most_step = 1 << 10;
  return conv.out.rank() == 4 && (is_16_bit_float(conv.x.dtype) || conv.x.dtype == DType::f32) &&
         conv.out.dtype == conv.x.dtype && conv.groups > 1 && conv_fits_32_bits(conv) &&
         count_of(conv.w.shape) < int32_limit / 4 &&
         std::max(conv.w.size(1), conv.w.size(0) / conv.groups) <= most_step / 4 &&
         std::ranges::all_of(
             std::array{2, 3},
             [&](int dim) {
               const WindowAxis axis = conv.axis(dim);
               const std::int64_t padded = conv.x.size(dim) + axis.before + axis.span() +
                                           std::abs(axis.after) + axis.stride;
               return std::max(axis.stride, axis.span()) <= most_step &&
                      conv.x.size(0) * padded < int32_limit / 4;
             });
}

/// The least distance in y's mosaic between images at which no window reaches into the next one.
std::int64_t period_of(const Slide& slide, std::int64_t inputs, std::int64_t outputs,
                       std::int64_t phases) {
  WindowAxis window = slide.window;
  window.dilation /= phases;
  outputs = divide_up(outputs, phases);
  const std::int64_t reach = window.span(outputs);
  const std::int64_t filled =
      std::max<std::int64_t>(window.before + ((inputs - 1) * slide.upsampling) + 1, 0);
  const std::int64_t least = std::max(std::min(reach, divide_up(filled, phases)),
                                      reach - (std::max<std::int64_t>(window.before, 0) / phases));
  return std::max(outputs, divide_up(least, window.stride));
}

/// The axes of x and y. The tiling says how many images lie along them.
std::pair<Axis, Axis> axes_of(const Operand& x, const Operand& y, const Slide& slide, int dim) {
  const std::int64_t phases = dim == 2 ? slide.window.dilation : 1;
  const std::int64_t period = period_of(slide, x.size(dim), y.size(dim), phases);
  const auto axis_of = [&](const Operand& image, std::int64_t stride) {
    return Axis{.period = Divisor{period * stride},
                .phases = Divisor{phases},
                .upsampling = {},
                .image_stride = narrow(image.stride(0)),
                .size = narrow(image.size(dim)),
                .stride = narrow(image.stride(dim))};
  };
  Axis input = axis_of(x, slide.window.stride);
  input.upsampling = Divisor{slide.upsampling};
  input.before = narrow(slide.window.before);
  return {input, axis_of(y, 1)};
}

void describe(Image& image, const Operand& operand, std::int64_t bundle_channels) {
  image.channels = narrow(operand.size(1));
  image.channel_stride = narrow(operand.stride(1));
  image.bundle_octets = Divisor{divide_up<std::int64_t>(bundle_channels, octet)};
  const std::int64_t vector = vector_bytes / bytes_of(operand.dtype);
  image.has_vectors = has_channel_vectors(operand, vector) && image.channels % vector == 0;
  image.is_planar = std::abs(operand.stride(1)) != 1;
}

/// Takes the shape whose tiles cover a bundle with the fewest MMAs and loads. A convolution's must
/// cover the whole filter.
bool choose_shape(Layer& layer, std::span<const Shape> shapes) {
  const kernels::mosaic::Tiled& params = layer.params;
  const int rows = divide_up(params.row_taps, params.row_stride);
  double least = 0;
  for (const Shape& shape : shapes) {
    const int unit_tiles = divide_up(params.units, shape.units);
    const int octet_tiles = divide_up(narrow(params.y.bundle_octets.value), shape.octets);
    const int passes = divide_up(rows, shape.rows);
    if (shape.is_paired != (params.x.pairing == 1)) continue;
    if (shape.is_strict != layer.results.is_strict) continue;
    if (layer.results.writes_y && (unit_tiles > 1 || passes > 1)) continue;
    const double work =
        1.0 * unit_tiles * octet_tiles * passes * shape.units * ((shape.rows * shape.octets) + 2);
    if (least > 0 && work >= least) continue;
    least = work;
    layer.shape_index = narrow(&shape - shapes.data());
    layer.shape = shape;
    layer.unit_tiles = unit_tiles;
    layer.octet_tiles = octet_tiles;
    layer.passes = passes;
  }
  return least > 0;
}

bool choose_shape(Layer& layer) {
  namespace own = kernels::mosaic;
  if (layer.params.dtype == DType::f32) {
    return !layer.results.writes_y && choose_shape(layer, own::f32_filter_gradient_shapes);
  }
  if (!layer.results.writes_y) return choose_shape(layer, own::filter_gradient_shapes);
  if (layer.results.sums_weights) return choose_shape(layer, own::backward_shapes);
  return choose_shape(layer, own::conv_shapes);
}

/// The same layer with its columns paired, if it is depthwise and bound by its MMAs.
std::optional<Layer> paired(Layer layer) {
  kernels::mosaic::Tiled& params = layer.params;
  if (params.group_channels != 1 || params.group_filters.value != 1 || !params.x.has_vectors ||
      !params.y.has_vectors || params.x.column_phases.value != 1 || params.column_dilation != 1 ||
      std::min(params.row_taps, params.column_taps) < 4) {
    return std::nullopt;
  }
  params.x.pairing = params.y.pairing = 1;
  params.filter_places = Divisor{(params.column_taps / 2) + 1};
  params.units = narrow(params.row_phases.value * params.filter_places.value);
  layer.bundles *= 2;
  return choose_shape(layer) ? std::optional{layer} : std::nullopt;
}

std::optional<Layer> make_layer(const Operand& x, const Operand& y, std::int64_t groups,
                                const Slide& rows, const Slide& columns, Results results) {
  if (rows.window.stride > 1 && rows.window.dilation > 1) return std::nullopt;
  Layer layer;
  kernels::mosaic::Tiled& params = layer.params;
  const std::int64_t channels = x.size(1) / groups;
  const std::int64_t filters = y.size(1) / groups;
  const std::int64_t bundled =
      std::min(groups, octet / std::gcd(std::int64_t{octet}, std::gcd(channels, filters)));
  describe(params.x, x, bundled * channels);
  describe(params.y, y, bundled * filters);
  std::tie(params.x.rows, params.y.rows) = axes_of(x, y, rows, 2);
  std::tie(params.x.columns, params.y.columns) = axes_of(x, y, columns, 3);
  params.x.column_phases = Divisor{columns.window.stride};
  params.row_taps = narrow(rows.window.taps);
  params.row_stride = narrow(rows.window.stride);
  params.column_dilation = narrow(columns.window.dilation);
  params.column_taps = narrow(columns.window.taps);
  params.filter_places = Divisor{columns.window.taps};
  params.row_phases = Divisor{std::min(rows.window.stride, rows.window.taps)};
  params.units =
      narrow(params.x.bundle_octets.value * params.row_phases.value * columns.window.taps);
  params.group_channels = narrow(channels);
  params.group_filters = Divisor{filters};
  params.dtype = x.dtype;
  layer.images = narrow(x.size(0));
  layer.bundles = narrow(divide_up(groups, bundled));
  layer.results = results;
  if (std::optional<Layer> in_pairs = paired(layer)) return in_pairs;
  return choose_shape(layer) ? std::optional{layer} : std::nullopt;
}

std::optional<Layer> transposed_layer(const ConvTransposeProblem& problem, Results results) {
  if (!is_in_range(forward_of(problem)) || !adds_only_a_bias(problem)) return std::nullopt;
  const auto flipped = [&](int dim) {
    const WindowAxis axis = problem.axis(dim);
    return Slide{
        {.dilation = axis.dilation, .before = axis.span() - 1 - axis.before, .taps = axis.taps},
        axis.stride};
  };
  return make_layer(problem.x, problem.out, problem.groups, flipped(2), flipped(3), results);
}

}  // namespace

double density_of(const Axis& axis) {
  return std::min(1.0, axis.size / static_cast<double>(axis.phases.value * axis.period.value));
}

std::optional<Layer> layer_of(const ConvProblem& problem) {
  if (!is_in_range(problem) || !adds_only_a_bias(problem)) return std::nullopt;
  return make_layer(problem.x, problem.out, problem.groups, {problem.axis(2)}, {problem.axis(3)},
                    {.writes_y = true});
}

std::optional<Layer> layer_of(const ConvTransposeProblem& problem) {
  return transposed_layer(problem, {.writes_y = true});
}

std::optional<Layer> backward_layer_of(const ConvTransposeProblem& problem) {
  return transposed_layer(problem, {.writes_y = true, .sums_weights = true});
}

std::optional<Layer> layer_of(const FilterGradientProblem& problem) {
  if (!is_in_range(forward_of(problem))) return std::nullopt;
  return make_layer(
      problem.x, problem.dout, problem.groups, {problem.axis(2)}, {problem.axis(3)},
      {.sums_weights = true, .is_strict = !uses_tensor_cores(problem.x.dtype, problem.precision)});
}

}  // namespace gemmet::detail::cuda::mosaic

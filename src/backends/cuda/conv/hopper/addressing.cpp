#include "backends/cuda/conv/hopper/addressing.hpp"

#include <bit>

#include "backends/cuda/conv/geometry.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cuda {
namespace {

using namespace kernels::hopper_conv;

/// One of the dimensions that m or k runs through.
struct Dimension {
  std::int64_t size = 1;
  /// In x.
  std::int64_t step = 0;
  std::uint32_t position_step = 0;
  /// Whether neighbours may differ in lying in the padding.
  bool meets_padding = false;
};
/// Innermost first.
using Dimensions = std::array<Dimension, 3>;

/// The bit field of a position that holds its row or its column.
struct Field {
  Field(const ConvProblem& problem, int dim, unsigned own_shift)
      : first(problem.window.at(dim).before),
        end(first + problem.x.size(dim)),
        extent(problem.axis(dim).span(problem.out.size(dim))),
        shift(own_shift),
        // A missing pixel and a missing k add up to twice `end`.
        bits(static_cast<unsigned>(
            std::bit_width(static_cast<std::uint64_t>(2 * std::max(extent, end))))) {}

  std::uint32_t holding(std::int64_t value) const {
    return static_cast<std::uint32_t>(value) << shift;
  }
  /// What sets the guard bit when it is added to `value` or more.
  std::uint32_t guarding(std::int64_t value) const {
    return holding((std::int64_t{1} << bits) - value);
  }
  unsigned next_shift() const { return shift + bits + 1; }
  bool has_padding() const { return first > 0 || extent > end; }

  std::int64_t first;
  std::int64_t end;
  /// Of all the windows.
  std::int64_t extent;
  unsigned shift;
  unsigned bits;
};

Walk walk_of(const Dimensions& dims) {
  Walk walk{.count = narrow(dims[0].size * dims[1].size * dims[2].size),
            .sizes = {kernels::Divisor{dims[0].size}, kernels::Divisor{dims[1].size}},
            .steps = {}};
  std::ranges::transform(dims, std::begin(walk.steps), [](const Dimension& dim) {
    return Place{narrow(dim.step), dim.position_step};
  });
  return walk;
}

/// The most elements, up to `most`, that one aligned access can take along `inner`. `others` has
/// the bits of every other offset that it is added to.
std::int64_t widest_access(const Dimensions& inner, std::int64_t others, std::int64_t most) {
  std::int64_t run = 1;
  bool is_contiguous = true;
  for (const Dimension& dim : inner) {
    if (dim.size == 1) continue;
    is_contiguous = is_contiguous && dim.step == run && !dim.meets_padding;
    if (is_contiguous) {
      run *= dim.size;
    } else {
      others |= dim.step;
    }
  }
  return static_cast<std::int64_t>(
      alignment_of(static_cast<std::uint64_t>(run | others), static_cast<std::uint64_t>(most)));
}

std::int64_t step_bits(const Dimensions& dims) {
  std::int64_t bits = 0;
  for (const Dimension& dim : dims) bits |= dim.size > 1 ? dim.step : 0;
  return bits;
}

/// The distance between the first two elements, or the most there is if there is only one.
std::int64_t first_step(const Dimensions& dims) {
  const auto* const dim = std::ranges::find_if(dims, [](const auto& one) { return one.size > 1; });
  return dim != dims.end() ? std::abs(dim->step) : int32_limit;
}

std::int64_t aligned_elements(const Operand& operand) {
  return std::max<std::int64_t>(operand.alignment / bytes_of(operand.dtype), 1);
}

Dimensions pixels_of(const Operand& image) {
  return {Dimension{image.size(3), image.stride(3)}, Dimension{image.size(2), image.stride(2)},
          Dimension{image.size(0), image.stride(0)}};
}

/// Whether four neighbours on a line are an aligned vector.
bool has_vectors(const Operand& image, std::int64_t groups, bool lines_are_pixels) {
  if (!image) return true;
  const Dimensions pixels = pixels_of(image);
  const std::int64_t filters = image.size(1) / groups;
  const Dimensions channels{Dimension{filters, image.stride(1)}, {}, {}};
  const std::int64_t others = step_bits(lines_are_pixels ? pixels : channels) |
                              (groups > 1 ? filters * image.stride(1) : 0);
  return widest_access(lines_are_pixels ? channels : pixels, others, aligned_elements(image)) >= 4;
}

void address_outputs(const ConvProblem& problem, Params& params) {
  const auto strides = [&](int dim) {
    const kernels::ConvStrides all = narrow_strides(problem, dim);
    return kernels::Addends<int>{all.bias, all.residual, all.out};
  };
  params.pixel_strides[0] = strides(3);
  params.pixel_strides[1] = strides(2);
  params.pixel_strides[2] = strides(0);
  params.filter_strides = strides(1);
  Lines& lines = params.lines;
  lines.are_pixels =
      params.filters > 1 && std::abs(problem.out.stride(1)) < first_step(pixels_of(problem.out));
  const bool is_vectorised = has_vectors(problem.out, problem.groups, lines.are_pixels) &&
                             has_vectors(problem.residual, problem.groups, lines.are_pixels);
  lines.vector = is_vectorised ? 4 : 1;
}

}  // namespace

std::optional<Params> hopper_conv_addressing(const ConvProblem& problem) {
  const Operand& x = problem.x;
  const Operand& w = problem.w;
  // The kernel counts a little way past the last pixel and k, and multiplies k blocks by splits.
  constexpr std::int64_t most_count = int32_limit / 2;
  if (x.rank() != 4 || !conv_fits_32_bits(problem) || step_bits(pixels_of(problem.bias)) != 0 ||
      count_of(problem.out.shape) / problem.out.size(1) > most_count ||
      count_of(w.shape) / w.size(0) > most_count) {
    return std::nullopt;
  }
  const Field columns{problem, 3, 0};
  const Field rows{problem, 2, columns.next_shift()};
  const Dims filter_shape = part_of(w.shape, 1, 4);
  const Dims filter_strides = part_of(w.strides, 1, 4);
  const Dims order = order_of(filter_shape, filter_strides);
  const auto k_stride = reshaped_strides(permuted(filter_shape, order),
                                         permuted(filter_strides, order), {count_of(filter_shape)});
  if (rows.next_shift() > 32 || !k_stride) return std::nullopt;

  const auto along = [&](int dim, std::int64_t size, std::int64_t WindowAxis::* member) {
    const Field& field = dim == 2 ? rows : columns;
    const std::int64_t step = size > 1 ? problem.window.at(dim).*member : 0;
    return Dimension{size, step * x.stride(dim), field.holding(step), field.has_padding()};
  };
  const Dimensions pixels{along(3, problem.out.size(3), &WindowAxis::stride),
                          along(2, problem.out.size(2), &WindowAxis::stride),
                          Dimension{x.size(0), x.stride(0)}};
  Dimensions k;
  std::transform(order.begin(), order.end(), k.rbegin(), [&](std::int64_t index) {
    const int dim = narrow(index) + 1;
    return dim == 1 ? Dimension{w.size(1), x.stride(1)}
                    : along(dim, w.size(dim), &WindowAxis::dilation);
  });
  const std::int64_t origin = -(rows.first * x.stride(2)) - (columns.first * x.stride(3));
  const std::int64_t group_stride = problem.groups > 1 ? w.size(1) * x.stride(1) : 0;

  Params params;
  params.epilogue = kernel_epilogue(problem);
  params.dtype = x.dtype;
  params.out_dtype = problem.out.dtype;
  params.pixels = walk_of(pixels);
  params.k = walk_of(k);
  params.bounds = {.first = rows.guarding(rows.first) + columns.guarding(columns.first),
                   .end = rows.guarding(rows.end) + columns.guarding(columns.end),
                   .guards = rows.guarding(0) + columns.guarding(0),
                   .outside = rows.holding(rows.end)};
  params.x_origin = narrow(origin);
  params.x_group_stride = narrow(group_stride);
  params.w_filter_stride = narrow(w.stride(0));
  params.w_k_stride = narrow((*k_stride)[0]);
  params.filters = narrow(w.size(0) / problem.groups);
  params.groups = narrow(problem.groups);

  const auto x_access = [&](const Dimensions& inner, const Dimensions& outer) {
    return widest_access(inner, step_bits(outer) | origin | group_stride, aligned_elements(x));
  };
  const std::int64_t along_k = x_access(k, pixels);
  const std::int64_t along_pixels = x_access(pixels, k);
  // In a tie, NCHW's pixels give longer runs than its windows' rows.
  params.x_is_k_major = along_k != along_pixels
                            ? along_k > along_pixels
                            : w.size(1) > 1 && std::abs(x.stride(1)) < first_step(pixels);
  params.x_piece = narrow(std::max(along_k, along_pixels) * bytes_of(x.dtype));
  params.w_piece = narrow(widest_access({Dimension{params.k.count, params.w_k_stride}, {}, {}},
                                        w.size(0) > 1 ? w.stride(0) : 0, aligned_elements(w)) *
                          bytes_of(w.dtype));
  address_outputs(problem, params);
  return params;
}

ConvProblem with_channels_last_inputs(ConvProblem problem) {
  const Dims order = channels_last_order(problem.x.rank());
  for (Operand* input : {&problem.x, &problem.w}) {
    Dims shape = input->shape;
    if (problem.groups == 1) shape[1] = round_up(shape[1], vector_bytes / bytes_of(input->dtype));
    if (shape == input->shape && input->alignment == vector_bytes &&
        is_dense(shape, input->strides, order)) {
      continue;
    }
    input->shape = shape;
    input->strides = dense_strides(shape, order);
    input->alignment = vector_bytes;
  }
  return problem;
}

}  // namespace gemmet::detail::cuda

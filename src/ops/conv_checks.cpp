#include "ops/conv_checks.hpp"

#include "core/integers.hpp"

namespace gemmet::detail {
namespace {

void check_ranks(const Dims& x, const Dims& w) {
  check_image(x, "x");
  if (w.size() != x.size()) {
    refuse("w", "shape {} does not have the rank of x {}", to_string(w), to_string(x));
  }
  check_sizes(w, "w");
}

}  // namespace

ConvGeometry conv_geometry(const Dims& x, const Dims& w, const WindowOptions& options,
                           std::int64_t groups) {
  check_ranks(x, w);
  if (groups < 1 || x[1] % groups != 0 || w[0] % groups != 0) {
    refuse("groups", "{} must be positive and divide both {} channels and {} filters", groups, x[1],
           w[0]);
  }
  if (w[1] != x[1] / groups) {
    refuse("w", "shape {} has {} channels, but x {} has {} in each of {} groups", to_string(w),
           w[1], to_string(x), x[1] / groups, groups);
  }

  Window window;
  Dims shape{x[0], w[0]};
  for (int dim = 2; dim < x.size(); ++dim) {
    const WindowAxis axis = window_axis(x, dim, w[dim], options);
    if (w[dim] == 0) refuse("w", "shape {} has an empty window", to_string(w));
    const std::int64_t padded = axis.before + x[dim] + axis.after;
    if (padded == 0 || w[dim] - 1 > (padded - 1) / axis.dilation) {
      refuse("w", "a window of {} with dilation {} does not fit in x's padded size of {}", w[dim],
             axis.dilation, padded);
    }
    shape.push_back(((padded - 1 - ((w[dim] - 1) * axis.dilation)) / axis.stride) + 1);
    window.at(dim) = axis;
  }
  return {window, shape};
}

ConvGeometry transposed_geometry(const Dims& x, const Dims& w, const WindowOptions& options,
                                 std::int64_t groups, const Dims& output_padding) {
  check_ranks(x, w);
  if (groups < 1 || x[1] % groups != 0) {
    refuse("groups", "{} must be positive and divide {} channels", groups, x[1]);
  }
  if (w[0] != x[1]) {
    refuse("w", "shape {} has {} channels, but x {} has {}", to_string(w), w[0], to_string(x),
           x[1]);
  }
  if (w[1] > size_limit / groups) refuse("groups", "{} is too large", groups);

  Window window;
  Dims shape{x[0], w[1] * groups};
  for (int dim = 2; dim < x.size(); ++dim) {
    WindowAxis axis = window_axis(x, dim, w[dim], options);
    if (w[dim] == 0) refuse("w", "shape {} has an empty window", to_string(w));
    if (w[dim] - 1 > size_limit / axis.dilation) {
      refuse("dilation", "{} is too large", axis.dilation);
    }
    if (x[dim] > size_limit / axis.stride) refuse("stride", "{} is too large", axis.stride);
    const std::int64_t extra = per_dimension(output_padding, x, dim, 0, "output_padding");
    if (extra >= std::max(axis.stride, axis.dilation)) {
      refuse("output_padding", "{} must be less than the stride {} or the dilation {}", extra,
             axis.stride, axis.dilation);
    }
    const std::int64_t full =
        ((x[dim] - 1) * axis.stride) + ((w[dim] - 1) * axis.dilation) + 1 + extra;
    if (options.padding.is_same()) {
      const std::int64_t total = full - (x[dim] * axis.stride);
      axis.before = std::max<std::int64_t>(total, 0) / 2;
      axis.after = total - axis.before;
    }
    const std::int64_t size = full - axis.before - axis.after;
    if (size < 0 && x[dim] > 0) {
      refuse("padding", "{} and {} cut more than the result's size of {}", axis.before, axis.after,
             full);
    }
    shape.push_back(std::max<std::int64_t>(size, 0));
    axis.after -= extra;
    window.at(dim) = axis;
  }
  return {window, shape};
}

void check_forward(Request<ConvProblem>& request, const DirectedSettings& settings) {
  ConvProblem& problem = request.problem;
  const ConvSettings& conv = settings.conv;
  apply(conv.fused, request);
  if (settings.transposed) check_real(problem.x, "conv_transpose");
  check_input_dtypes(problem, request.names, false);
  check_epilogue(problem);
  if (conv.mode > ConvMode::convolution) {
    refuse("mode", "{} is no ConvMode", static_cast<int>(conv.mode));
  }
  const Dims& x = problem.x.shape;
  const Dims& w = problem.w.shape;
  const auto [window, shape] =
      settings.transposed
          ? transposed_geometry(x, w, conv.window, conv.groups, settings.output_padding)
          : conv_geometry(x, w, conv.window, conv.groups);
  if (shape != problem.out.shape) {
    refuse(request.names.out, "has shape {}, but x {} with w {} gives {}",
           to_string(problem.out.shape), to_string(x), to_string(w), to_string(shape));
  }
  problem.window = window;
  problem.groups = conv.groups;
  broadcast_channels(problem.bias, "bias", shape);
  broadcast_to_out(problem.residual, "residual", shape);
}

std::int64_t reverse_taps(Operand& filter, const DeviceTraits& device) {
  if (!filter || count_of(filter.shape) == 0) return 0;
  std::int64_t offset = 0;
  for (int dim = 2; dim < filter.rank(); ++dim) {
    if (filter.shape[dim] == 1) continue;
    offset += (filter.shape[dim] - 1) * filter.strides[dim] * bytes_of(filter.dtype);
    filter.strides[dim] = -filter.strides[dim];
  }
  if (device.needs_alignment) {
    filter.alignment = static_cast<std::uint8_t>(
        alignment_of(static_cast<std::uint64_t>(offset), filter.alignment));
  }
  return offset;
}

Rebind orient_filter(Problem& problem, ConvMode mode, const DeviceTraits& device) {
  if (mode != ConvMode::convolution) return {};
  constexpr std::size_t position = ConvProblem::position_of("w");
  return [offset = reverse_taps(problem.operand(position), device)](AnyArguments& arguments) {
    std::byte*& w = arguments.data[position];
    if (w != nullptr) w += offset;
  };
}

void widen_signals(Problem& problem, Window& window) {
  if (problem.operand(0).rank() != 3) return;
  for_each_operand(problem, [](Operand& operand) { unsqueeze(operand, 2); });
  std::swap(window.axes[0], window.axes[1]);
}

}  // namespace gemmet::detail

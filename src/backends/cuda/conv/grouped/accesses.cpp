#include "backends/cuda/conv/grouped/accesses.hpp"

#include <numeric>

#include "backends/cuda/common/candidates.hpp"
#include "backends/cuda/conv/geometry.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::ConvAxis;
using kernels::grouped::Conv;
using kernels::grouped::FilterLoad;

/// A window of one tap reads every `stride`th input. As an axis of just those, its patch is
/// smaller.
ConvAxis without_unread_inputs(ConvAxis axis) {
  if (axis.taps > 1 || axis.before % axis.stride != 0 || axis.size <= axis.stride) return axis;
  axis.strides.x *= axis.stride;
  axis.size = divide_up(axis.size, axis.stride);
  axis.before /= axis.stride;
  axis.stride = 1;
  return axis;
}

/// Bundles the fewest groups that fill whole vectors, unless the bundle is so large that its zeros
/// cost more than narrow accesses would.
void bundle_groups(Conv& conv, int vector) {
  constexpr int most_channels = 40;
  conv.own_channels = conv.channels;
  conv.own_filters = kernels::Divisor{conv.filters};
  const int count =
      std::max(vector / std::gcd(vector, conv.channels), vector / std::gcd(vector, conv.filters));
  if (conv.is_strict || conv.groups % count != 0 || count * conv.channels > most_channels) return;
  conv.groups /= count;
  conv.channels *= count;
  conv.filters *= count;
}

/// Whether each row of x is whole, aligned 32-bit words.
bool has_words(const Operand& x, const Conv& conv) {
  if (conv.element_bytes == 4) return true;
  return conv.columns.strides.x == 1 && x.alignment >= 4 &&
         (conv.columns.size | conv.rows.strides.x | x.stride(1) | x.stride(0)) % 2 == 0;
}

/// Whether each group's `count` channels of the operand are whole, aligned accesses of `width`.
bool has_accesses(const Operand& operand, int count, int width) {
  return count % width == 0 && has_channel_vectors(operand, width);
}

int copy_bytes_of(const Operand& x, const Conv& conv) {
  for (const int bytes : {16, 8, 4}) {
    if (has_accesses(x, conv.channels, bytes / conv.element_bytes)) return bytes;
  }
  return 0;
}

FilterLoad filter_load_of(const Operand& w, int vector) {
  if (w.size(1) % vector != 0) return FilterLoad::gather;
  if (has_channel_vectors(w, vector)) return FilterLoad::vectors;
  const bool has_planes =
      w.size(2) == 3 && w.size(3) == 3 && w.stride(1) == 9 && w.stride(2) == 3 && w.stride(3) == 1;
  return has_planes && w.alignment == vector_bytes && w.stride(0) % vector == 0
             ? FilterLoad::planes
             : FilterLoad::gather;
}

bool is_bias_and_relu(const ConvProblem& problem) {
  const Operand& bias = problem.bias;
  return !problem.residual && !problem.epilogue.has_scalars() && bias.stride(0) == 0 &&
         bias.stride(2) == 0 && bias.stride(3) == 0 &&
         (!problem.epilogue.has_activation() ||
          problem.epilogue.activation.kind() == ActivationKind::relu);
}

}  // namespace

Conv with_grouped_accesses(const ConvProblem& problem) {
  Conv conv{.image_strides = narrow_strides(problem, 0),
            .channel_strides = narrow_strides(problem, 1),
            .rows = without_unread_inputs(conv_axis(problem, 2)),
            .columns = without_unread_inputs(conv_axis(problem, 3)),
            .images = narrow(problem.out.size(0)),
            .groups = narrow(problem.groups),
            .channels = narrow(problem.w.size(1)),
            .filters = narrow(problem.w.size(0) / problem.groups),
            .element_bytes = narrow(bytes_of(problem.x.dtype))};
  const int vector = narrow(vector_bytes) / conv.element_bytes;
  conv.is_strict = !uses_tensor_cores(problem.x.dtype, problem.precision);
  bundle_groups(conv, vector);
  conv.copy_bytes = copy_bytes_of(problem.x, conv);
  conv.gathers_words = conv.channels % vector == 0 && has_words(problem.x, conv);
  conv.filter_load = conv.is_bundled() ? FilterLoad::gather : filter_load_of(problem.w, vector);

  const auto is_in = [&](const Operand& operand, int width) {
    return has_accesses(operand, conv.filters, width);
  };
  conv.stores_along_filters = std::abs(problem.out.stride(1)) == 1;
  if (is_in(problem.out, vector)) {
    conv.store_width = vector;
    conv.has_addend_vectors = is_in(problem.bias, vector) && is_in(problem.residual, vector);
  } else if (is_in(problem.out, 2)) {
    conv.store_width = 2;
  }
  conv.has_plain_epilogue =
      is_bias_and_relu(problem) && (!conv.stores_along_filters || conv.store_width == vector);
  return conv;
}

}  // namespace gemmet::detail::cuda

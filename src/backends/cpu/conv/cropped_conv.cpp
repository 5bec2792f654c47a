#include "backends/cpu/conv/cropped_conv.hpp"

#include "backends/cpu/common/in_bounds.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cpu {
namespace {

/// The pixels from the start of the first window to the end of the last.
std::int64_t span_of_windows(const ConvProblem& problem, int dim) {
  return problem.axis(dim).span(problem.out.size(dim));
}

}  // namespace

void crop_filters(ConvProblem& problem, Ref& w) {
  for (int dim = 2; dim < w.rank(); ++dim) {
    WindowAxis& axis = problem.window.at(dim);
    const std::int64_t last_start = ((problem.out.size(dim) - 1) * axis.stride) - axis.before;
    const std::int64_t first =
        std::min(InBounds{last_start, axis.dilation, w.size(dim), problem.x.size(dim)}.begin,
                 axis.before / axis.dilation);
    const std::int64_t end =
        InBounds{-axis.before, axis.dilation, w.size(dim), problem.x.size(dim)}.end;
    if (first >= end) continue;
    axis.before -= first * axis.dilation;
    w = w.slice(dim, first, end - first);
  }
  problem.w = w;
}

bool crops_to_no_padding(const ConvProblem& problem, const DeviceTraits& /*device*/) {
  if (!problem.window.has_padding()) return false;
  ConvProblem cropped = problem;
  Ref w{problem.w, {}};
  crop_filters(cropped, w);
  for (int dim = 2; dim < w.rank(); ++dim) {
    if (cropped.window.at(dim).before > 0 || span_of_windows(cropped, dim) > problem.x.size(dim)) {
      return false;
    }
  }
  return w.shape != problem.w.shape;
}

Offer cropped_conv(const ConvProblem& problem, const Planner& planner) {
  if (!crops_to_no_padding(problem, planner.backend().traits())) {
    return refusal("its taps meet both padding and pixels, or no padding");
  }
  Recipe recipe{problem, planner};
  Refs<ConvProblem> operands = recipe.operands();
  ConvProblem cropped = problem;
  crop_filters(cropped, operands.w);
  const int rank = problem.x.rank();
  for (int dim = 2; dim < rank; ++dim) {
    cropped.window.at(dim).after = 0;
    operands.x = operands.x.slice(dim, 0, span_of_windows(cropped, dim));
  }
  // A GEMV needs contiguous lines, and prepared filters then leave the other taps unread.
  if (operands.w.stride(1) != 1) {
    operands.w = recipe.stage(operands.w, operands.w.shape, channels_last_order(rank));
  }
  recipe.part(cropped, operands);
  return recipe.finish("crop_filters");
}

}  // namespace gemmet::detail::cpu

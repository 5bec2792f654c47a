#include "families/conv_transpose.hpp"

#include <algorithm>

#include "families/conv_training.hpp"

namespace gemmet::detail {

void ConvTransposeProblem::attributes(AttributeVisitor& visit) {
  window.attributes(visit, out.rank());
  visit("groups", groups);
  epilogue.attributes(visit);
  visit("precision", precision, precision_names);
}

void ConvTransposeProblem::simplify() {
  precision = precision_for(x.dtype, precision);
  for (int dim = 2; dim < out.rank(); ++dim) {
    WindowAxis& own = window.at(dim);
    if (w.shape[dim] == 1) own.dilation = 1;
    // The shapes decide the trailing padding, up to less than a stride.
    const std::int64_t least = axis(dim).span(x.shape[dim]) - own.before - out.shape[dim];
    const auto fits = [&](std::int64_t after) {
      return after >= least && after - least < own.stride;
    };
    own.after = fits(own.before) ? own.before : (fits(0) ? 0 : least);
    if (x.shape[dim] == 1 && own.after == least) own.stride = 1;
  }
}

bool ConvTransposeProblem::transposes_a_conv() const {
  return std::ranges::all_of(window.axes, [](const WindowAxis& own) { return own.after >= 0; });
}

ConvProblem forward_of(const ConvTransposeProblem& problem) {
  auto conv = with_geometry_of<ConvProblem>(problem);
  conv.named() = {.x = problem.out, .w = problem.w, .out = problem.x};
  conv.workspace_limit = problem.workspace_limit;
  return conv;
}

double operation_count(const ConvTransposeProblem& problem) {
  return operation_count(forward_of(problem));
}

}  // namespace gemmet::detail

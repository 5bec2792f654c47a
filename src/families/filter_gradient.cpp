#include "families/filter_gradient.hpp"

#include "families/conv_training.hpp"

namespace gemmet::detail {

void FilterGradientProblem::attributes(AttributeVisitor& visit) {
  window.attributes(visit, dw.rank());
  visit("groups", groups);
  visit("alpha", alpha, scalar_use_names);
  visit("accumulate", accumulate);
  visit("precision", precision, precision_names);
}

void FilterGradientProblem::simplify() {
  ConvProblem conv = forward_of(*this);
  conv.simplify();
  window = conv.window;
  precision = conv.precision;
}

ConvProblem forward_of(const FilterGradientProblem& problem) {
  auto conv = with_geometry_of<ConvProblem>(problem);
  conv.named() = {.x = problem.x, .w = problem.dw, .out = problem.dout};
  conv.workspace_limit = problem.workspace_limit;
  return conv;
}

double operation_count(const FilterGradientProblem& problem) {
  return operation_count(forward_of(problem));
}

}  // namespace gemmet::detail

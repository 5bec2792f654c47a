#include "families/conv.hpp"

#include "core/strides.hpp"

namespace gemmet::detail {

void ConvProblem::attributes(AttributeVisitor& visit) {
  window.attributes(visit, out.rank());
  visit("groups", groups);
  epilogue.attributes(visit);
  visit("precision", precision, precision_names);
}

void ConvProblem::simplify() {
  precision = precision_for(x.dtype, precision);
  for (int dim = 2; dim < out.rank(); ++dim) {
    WindowAxis& axis = window.at(dim);
    if (w.shape[dim] == 1) axis.dilation = 1;
    const std::int64_t extent = this->axis(dim).span();
    const auto size_with = [&](std::int64_t after, std::int64_t stride) -> std::int64_t {
      const std::int64_t room = axis.before + x.shape[dim] + after - extent;
      return room < 0 ? 0 : (room / stride) + 1;
    };
    if (size_with(axis.before, axis.stride) == out.shape[dim]) axis.after = axis.before;
    if (size_with(axis.after, 1) == 1) axis.stride = 1;
  }
}

WindowLists lists_of(const ConvProblem& problem) {
  const auto list = [&](auto member) { return problem.window.list(member, problem.out.rank()); };
  return {list(&WindowAxis::stride), list(&WindowAxis::dilation), list(&WindowAxis::before),
          list(&WindowAxis::after)};
}

double operation_count(const ConvProblem& problem) {
  const std::int64_t k = count_of(problem.w.shape) / problem.w.size(0);
  return 2 * static_cast<double>(k) * static_cast<double>(count_of(problem.out.shape));
}

}  // namespace gemmet::detail

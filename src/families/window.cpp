#include "families/window.hpp"

#include <algorithm>

#include "core/errors.hpp"

namespace gemmet::detail {

bool Window::has_padding() const {
  return std::ranges::any_of(
      axes, [](const WindowAxis& axis) { return axis.before != 0 || axis.after != 0; });
}

Dims Window::list(std::int64_t WindowAxis::* member, int rank) const {
  Dims values;
  for (int dim = 2; dim < std::min(rank, 2 + max_spatial_rank); ++dim) {
    values.push_back(at(dim).*member);
  }
  return values;
}

void Window::attribute(AttributeVisitor& visit, std::string_view name,
                       std::int64_t WindowAxis::* member, int rank) {
  Dims values = list(member, rank);
  visit(name, values);
  if (values.size() != rank - 2 || values.size() < 2 || values.size() > max_spatial_rank) {
    refuse(name, "needs one number for each of two or three spatial dimensions");
  }
  if (values == list(member, rank)) return;
  for (int dim = 2; dim < rank; ++dim) at(dim).*member = values[dim - 2];
}

void Window::attributes(AttributeVisitor& visit, int rank) {
  attribute(visit, "stride", &WindowAxis::stride, rank);
  attribute(visit, "dilation", &WindowAxis::dilation, rank);
  attribute(visit, "before", &WindowAxis::before, rank);
  attribute(visit, "after", &WindowAxis::after, rank);
}

}  // namespace gemmet::detail

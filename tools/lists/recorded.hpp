#pragma once

#include <compare>
#include <string>

#include "lists/routine.hpp"
#include "plan/problem.hpp"

namespace gemmet::tools {

/// A product or a convolution exactly as gemmet recorded it.
struct Recorded {
  std::string text;

  detail::Problem problem() const;
  /// The same with its inputs in another dtype.
  Recorded as(DType dtype) const;
  auto operator<=>(const Recorded&) const = default;
};

WorkloadLayouts layouts_of(const Recorded& call, DType dtype);

}  // namespace gemmet::tools

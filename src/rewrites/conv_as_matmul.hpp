#pragma once

#include "plan/planner.hpp"

namespace gemmet::detail {

/// Whether the filter is a single point and there is no padding.
bool is_pointwise(const Problem& problem);

/// Runs a pointwise convolution as the product of its pixels and its filters.
/// The image is copied when its pixels are not evenly spaced, as under a stride.
Offer conv_as_matmul(const Problem& problem, const Planner& planner);

}  // namespace gemmet::detail

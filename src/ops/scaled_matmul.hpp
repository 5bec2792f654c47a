#pragma once

// What a product of FP8 or i8 is checked for, beyond any other.

#include "ops/call.hpp"

namespace gemmet::detail {

/// Whether the inputs' dtype makes a product a Kind::scaled_matmul.
bool is_scaled(const Problem& product);
/// Stands in for check_dtypes.
void check_scaled_dtypes(const Problem& problem, const Names& names);
/// Gives the scales out's shape. A product that is not scaled must have none.
void spread_scales(Problem& problem, const Names& names);

}  // namespace gemmet::detail

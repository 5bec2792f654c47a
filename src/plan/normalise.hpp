#pragma once

#include "plan/problem.hpp"

namespace gemmet::detail {

/// Brings a problem to the one form that candidates see, without moving any operand's first
/// element. The stride of a dimension of size 1 becomes 0, and beyond that:
///
/// - Element-wise dimensions follow out's order and are merged where they can be; one remains.
/// - So are a product's batch dimensions, and those that only add rows or columns become them.
/// - So are the dimensions that count rows, and apart from them those that make a row.
/// - A convolution's stride, dilation and trailing padding are made plain where they have no
/// effect.
void normalise(Problem& problem);

}  // namespace gemmet::detail

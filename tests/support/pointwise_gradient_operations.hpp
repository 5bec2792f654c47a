#pragma once

#include "support/operations.hpp"

namespace gemmet::test {

/// The gradients of matmul, element-wise operations, reductions, gather and rope.
std::vector<Operation> pointwise_gradient_operations();

}  // namespace gemmet::test

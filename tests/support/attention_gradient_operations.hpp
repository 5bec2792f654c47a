#pragma once

#include "support/operations.hpp"

namespace gemmet::test {

/// attention_backward and grouped_matmul_backward.
std::vector<Operation> attention_and_expert_gradient_operations();

}  // namespace gemmet::test

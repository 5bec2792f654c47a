#pragma once

#include "support/operations.hpp"

namespace gemmet::test {

/// conv_transpose, conv with a preactivation, and the gradients of both directions.
std::vector<Operation> conv_training_operations();

}  // namespace gemmet::test

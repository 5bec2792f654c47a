#pragma once

#include "support/operations.hpp"

namespace gemmet::test {

/// Group norm, batch norm with a residual or in training, and their gradients.
std::vector<Operation> channel_norm_operations();

}  // namespace gemmet::test

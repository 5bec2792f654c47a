#pragma once

#include "support/operations.hpp"

namespace gemmet::test {

/// Resizing, and the gradients of that and of pooling.
std::vector<Operation> resampling_operations();

}  // namespace gemmet::test

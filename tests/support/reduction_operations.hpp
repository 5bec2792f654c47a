#pragma once

#include "support/operations.hpp"

namespace gemmet::test {

/// For sum, mean, amax and amin.
Operation over_an_axis(std::string name, decltype(&sum) reduce);
Sample argmax_sample(DType dtype, Draw& draw);
Sample top_k_sample(DType dtype, Draw& draw);

}  // namespace gemmet::test

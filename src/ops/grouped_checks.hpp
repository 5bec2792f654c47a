#pragma once

#include "families/grouped_matmul.hpp"
#include "ops/call.hpp"

namespace gemmet::detail {

/// grouped_matmul's checks, for its backward pass. It broadcasts the biases and the residual.
void check_dense_groups(Request<GroupedMatmulProblem>& request, Activation activation);

}  // namespace gemmet::detail

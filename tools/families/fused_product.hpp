#pragma once

#include <memory>

#include "families/workload.hpp"
#include "plan/problem.hpp"

namespace gemmet::tools {

/// Null unless the problem is a matmul with a norm or a gate.
std::shared_ptr<TunableWorkload> recorded_fused_product(const detail::Problem& problem);

}  // namespace gemmet::tools

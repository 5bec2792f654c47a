#pragma once

#include <memory>
#include <string_view>

#include "families/workload.hpp"

namespace gemmet::tools {

/// The GEMM or the convolution that has this exact text. Throws InvalidArgument.
std::shared_ptr<TunableWorkload> recorded_workload(std::string_view text);

}  // namespace gemmet::tools

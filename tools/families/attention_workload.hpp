#pragma once

#include <memory>

#include "families/attention.hpp"
#include "families/workload.hpp"

namespace gemmet::tools {

/// A call with exactly these strides, alignments and options.
std::shared_ptr<TunableWorkload> recorded_attention(const detail::AttentionProblem& problem);

}  // namespace gemmet::tools

#pragma once

#include "backends/cuda/conv/grouped/params.hpp"
#include "families/conv.hpp"

namespace gemmet::detail::cuda {

/// The problem as the grouped kernel takes it, with the widest accesses that its layouts allow. It
/// is 2-D, and fits 32 bits.
kernels::grouped::Conv with_grouped_accesses(const ConvProblem& problem);

}  // namespace gemmet::detail::cuda

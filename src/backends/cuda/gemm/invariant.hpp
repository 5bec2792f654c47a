#pragma once

// Batch-invariant GEMMs. An output's sum goes through k in order, and is never split.
//
// On a Hopper, 16-bit sums take 16 of k at a time on the tensor cores, where mma.sync and wgmma
// round alike, whichever operand the weights are. The streamed, wgmma and gated kernels then share
// one epilogue: fma(alpha, sum, 0), fma(beta, out, that), plus the bias, plus the residual, and the
// activation, which is the approximate one exactly if out has 16 bits.
//
// Any other real product is a grouped one, followed by its epilogue as a pass.

#include "plan/candidates.hpp"

namespace gemmet::detail::cuda {

void add_invariant_gemm_candidates(CandidateTable& table);

}  // namespace gemmet::detail::cuda

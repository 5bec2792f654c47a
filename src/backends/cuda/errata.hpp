#pragma once

// Where the vendors' kernels break gemmet's rules without saying so, as seen on an H100 with
// cuBLAS 13.1 and cuDNN 9.14. The conformance suite has a test that fails without each entry.

#include <algorithm>
#include <array>

#include "core/dtypes.hpp"
#include "plan/problem.hpp"

namespace gemmet::detail::cuda {

/// The ReLU of cuBLASLt's algorithms 20, 21, 23 and 24 turns NaN into 0. Only those that have been
/// seen to keep it are trusted.
inline bool relu_keeps_nan(int cublaslt_algorithm) {
  constexpr std::array trusted{10, 11, 12, 13, 14, 16, 22, 43, 55, 63, 66};
  return std::ranges::find(trusted, cublaslt_algorithm) != trusted.end();
}

/// The most channels at which cuDNN's engine for 1x1 filters is trusted not to split a sum.
inline constexpr std::int64_t most_unsplit_channels = 256;

inline bool is_faulty(std::int64_t cudnn_engine, const Problem& problem) {
  switch (cudnn_engine) {
    // One engine, numbered apart for fused and plain graphs. It stands in for the identity with a
    // clamp that turns minus infinity into 0.
    case 32: return problem.has_epilogue() && !problem.formula.has_activation();
    case 47: return !problem.has_epilogue();
    // For a 1x1 filter and ragged channels its ReLU turns NaN into 0, in cuDNN 9.19 too.
    case 39: return problem.formula.has_activation();
    // It hands a 1x1 filter to cuBLAS, which keeps the parts of a long sum in 16 bits.
    case 58: return is_16_bit_float(problem.out.dtype) && problem.b.size(1) > most_unsplit_channels;
    default: return false;
  }
}

}  // namespace gemmet::detail::cuda

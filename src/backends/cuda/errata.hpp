#pragma once

// Where the vendors' kernels break gemmet's rules without saying so, as seen on an H100 with
// cuBLAS 13.1 and cuDNN 9.14 or 9.19. The conformance suite has a test that fails without each
// entry, if need be with GEMMET_TEST_VENDOR_PLANS=1.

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

/// The most channels at which cuDNN's engines for 1x1 filters are trusted not to split a sum.
inline constexpr std::int64_t most_unsplit_channels = 256;

/// Its number in fused graphs.
inline constexpr std::int64_t few_channel_engine = 32;

inline bool is_faulty(std::int64_t cudnn_engine, const Problem& problem) {
  const bool may_split =
      is_16_bit_float(problem.out.dtype) && problem.b.size(1) > most_unsplit_channels;
  switch (cudnn_engine) {
    // One engine, numbered apart for fused and plain graphs. It stands in for the identity with a
    // clamp that turns minus infinity into 0.
    case few_channel_engine: return problem.has_epilogue() && !problem.formula.has_activation();
    case 47: return !problem.has_epilogue();
    // These take 1x1 filters, and keep the parts of a long sum in 16 bits. With ragged channels the
    // first one's ReLU also turns NaN into 0.
    case 39: return problem.has_epilogue() && (may_split || problem.formula.has_activation());
    case 58: return may_split;
    default: return false;
  }
}

}  // namespace gemmet::detail::cuda

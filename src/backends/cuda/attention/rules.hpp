#pragma once

// Which of the 16-bit kernels suits a problem. A tile of `mma_decode` has 16 rows of a group's
// heads, and one of `hopper` has 64 queries of one head. Either takes about as long for a key.

#include "families/attention.hpp"
#include "plan/device_traits.hpp"

namespace gemmet::detail::cuda {

inline constexpr std::int64_t most_decode_rows = 256;

/// Of a key head, in a sequence of the mean length.
std::int64_t rows_per_key_head(const AttentionProblem& problem);
/// That a query keeps, if sequences are as long as they can be and packed ones equal.
double mean_kept_keys(const AttentionProblem& problem);

bool hopper_attention_pays(const AttentionProblem& problem, const DeviceTraits& device);
/// Where `hopper` does not, or refuses.
bool mma_decode_pays(const AttentionProblem& problem, const DeviceTraits& device);

/// Against `mma_in_order`.
bool mma_segments_pay(const AttentionProblem& problem, const DeviceTraits& device);

}  // namespace gemmet::detail::cuda

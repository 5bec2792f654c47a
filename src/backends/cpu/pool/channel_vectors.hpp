#pragma once

// Pooling of small windows, with vectors of channels that stay in registers through a window.

#include "families/pool.hpp"

namespace gemmet::detail::cpu {

/// Few enough for a plain sum to keep its accuracy.
inline constexpr std::int64_t most_vector_taps = 64;
inline constexpr std::int64_t pooled_vector_bytes = 32;

/// Pools one row of one image's out. The channels of x and out are contiguous, and fill a vector
/// at least. A plane has fewer than 2^31 pixels.
using PoolRow = void (*)(const Pooling* pooling, PoolOperands<std::byte*> image, std::int64_t plane,
                         std::int64_t y);

/// For elements of `dtype`, and the problem's reduction, indices and taps. Null if there is none.
PoolRow row_pooler(const PoolProblem& problem, DType dtype);

}  // namespace gemmet::detail::cpu

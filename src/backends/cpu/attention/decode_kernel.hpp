#pragma once

#include <memory>

#include "backends/cpu/attention/decode_products.hpp"
#include "backends/cpu/attention/tile_kernel.hpp"

namespace gemmet::detail::cpu::attention {

inline constexpr std::int64_t most_decode_rows = 16;

/// For tiles of up to `most_decode_rows`.
std::unique_ptr<const TileKernel> decode_kernel(const AttentionProblem& problem,
                                                const DecodeProducts& products);

}  // namespace gemmet::detail::cpu::attention

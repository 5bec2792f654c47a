#pragma once

#include <memory>

#include "backends/cpu/attention/tile_kernel.hpp"

namespace gemmet::detail::cpu::attention {

/// For tiles of up to `tile_rows`, a multiple of the microkernel's columns.
std::unique_ptr<const TileKernel> flash_kernel(const AttentionProblem& problem,
                                               const Microkernel& microkernel,
                                               std::int64_t tile_rows);

}  // namespace gemmet::detail::cpu::attention

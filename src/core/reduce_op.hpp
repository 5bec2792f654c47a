#pragma once

#include <cstdint>

namespace gemmet::detail {

/// The reductions over axes. BLAS's are in reductions.hpp.
enum class ReduceOp : std::uint8_t { sum, mean, amax, amin, argmax };

constexpr bool is_summing(ReduceOp operation) { return operation <= ReduceOp::mean; }

}  // namespace gemmet::detail

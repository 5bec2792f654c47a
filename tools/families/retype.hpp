#pragma once

#include <algorithm>

#include "core/dtypes.hpp"
#include "plan/operand.hpp"

namespace gemmet::tools {

/// For a problem whose inputs change from one dtype to another. Its other operands get the new
/// accumulator's.
inline void retype(detail::Operand& operand, DType from, DType to) {
  operand.dtype = operand.dtype == from ? to : detail::accumulator_of(to);
  operand.alignment =
      std::max(operand.alignment, static_cast<std::uint8_t>(detail::bytes_of(operand.dtype)));
}

}  // namespace gemmet::tools

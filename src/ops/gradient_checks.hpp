#pragma once

#include "core/dtypes.hpp"
#include "core/errors.hpp"
#include "plan/operand.hpp"

namespace gemmet::detail {

/// The operand that decides a backward pass's dtype must be f16, bf16, f32 or f64.
inline void check_real_gradient(const Operand& operand, std::string_view name,
                                std::string_view operation) {
  if (!is_floating(operand.dtype) || is_complex(operand.dtype)) {
    throw Unsupported(fmt::format("{}: {} takes no {}", name, operation, to_string(operand.dtype)));
  }
}

/// Gives an operand leading dimensions of size 1, if it is present.
inline void raise_rank(Operand& operand, int rank) {
  while (operand && operand.rank() < rank) unsqueeze(operand, 0);
}

}  // namespace gemmet::detail

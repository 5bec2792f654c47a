#pragma once

#include "core/dtypes.hpp"
#include "core/errors.hpp"
#include "plan/operand.hpp"

namespace gemmet::detail {

/// `check_real` for an operand of any name.
inline void check_real(const Operand& operand, std::string_view name, std::string_view operation) {
  if (!is_floating(operand.dtype) || is_complex(operand.dtype)) {
    throw Unsupported(fmt::format("{}: {} takes no {}", name, operation, to_string(operand.dtype)));
  }
}

}  // namespace gemmet::detail

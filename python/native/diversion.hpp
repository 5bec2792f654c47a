#pragma once

// Which calls must go through PyTorch's operators. Every call asks, so the usual answer is quick.

#include <span>

#include "common.hpp"

namespace gemmet::python {

using Arguments = std::span<PyObject* const>;

enum class Diversion : std::uint8_t {
  none,
  /// A tensor requires grad while grad is on, and nothing else is unusual.
  gradient,
  /// There may be a tracer, autocast, a forward-mode tangent, or a tensor with no memory of its
  /// own.
  unusual,
};

Diversion diversion_of(Arguments arguments);
/// Whether one is, or holds, a size that a tracer must keep symbolic.
bool has_symbols(Arguments arguments);

}  // namespace gemmet::python

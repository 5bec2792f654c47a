#pragma once

// Which calls must go through PyTorch's operators. Every call asks, so the usual answer is quick.

#include <span>

#include "common.hpp"

namespace gemmet::python {

using Arguments = std::span<PyObject* const>;

struct Diversion {
  /// There may be a tracer, a forward-mode tangent, or a tensor with no memory of its own.
  bool is_unusual = false;
  bool is_autocast = false;
  /// A tensor requires grad while grad is on.
  bool needs_grad = false;

  bool any() const { return is_unusual || is_autocast || needs_grad; }
};

/// Autocast is the slowest to ask about, and is left out unless it `may_cast`.
Diversion diversion_of(Arguments arguments, bool may_cast);
/// Whether one is, or holds, a size that a tracer must keep symbolic.
bool has_symbols(Arguments arguments);

}  // namespace gemmet::python

#pragma once

#include "runtime/context_state.hpp"

namespace gemmet::detail {

/// Copies a view's stored values to the same offsets from `first`, which is aligned, on the
/// Context's device. Gaps are neither read nor written.
void replicate(ContextState& state, const ConstView& source, std::byte* first);

}  // namespace gemmet::detail

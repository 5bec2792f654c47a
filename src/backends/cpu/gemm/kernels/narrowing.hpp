#pragma once

#include "backends/cpu/common/row_ops.hpp"

namespace gemmet::detail::cpu {

/// Rounds f32 to contiguous f16 or bf16 as row_storer does, by the best instructions at hand.
StoreRow contiguous_narrower(const Operand& out);

}  // namespace gemmet::detail::cpu

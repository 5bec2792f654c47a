#pragma once

// Conversion between any two dtypes. A row is loaded into an intermediate dtype that holds all the
// source's values exactly, and stored from there.

#include "backends/cpu/common/row_ops.hpp"

namespace gemmet::detail::cpu {

/// f32, f64, i64 or c128.
DType intermediate_of(DType dtype);
LoadRow converting_loader(const Operand& operand);
/// Rounds once, as `converted` does.
StoreRow converting_storer(DType intermediate, const Operand& operand);

LoadRow i8_to_f64_loader();

}  // namespace gemmet::detail::cpu

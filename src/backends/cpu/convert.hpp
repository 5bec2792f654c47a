#pragma once

// Lines of any dtype, read into and written from a carrier: a dtype that holds all their values.

#include "backends/cpu/lines.hpp"

namespace gemmet::detail::cpu {

/// f32, f64, i64 or c128.
DType carrier_of(DType dtype);
Widen carrier_reader(const Operand& operand);
/// Rounds once, as `converted` does.
Narrow carrier_writer(DType carrier, const Operand& operand);

/// The dtype that a problem's results are computed in.
DType sum_dtype(const Problem& problem);
/// Reads a or b of a product or a convolution into that dtype.
Widen factor_reader(const Problem& problem, Slot slot);

}  // namespace gemmet::detail::cpu

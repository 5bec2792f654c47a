#pragma once

// The checks of dtypes, shapes and addresses that operations share. Each throws InvalidArgument
// with the operand's name, or Unsupported for a dtype that the operation does not take.

#include <complex>
#include <gemmet/activation.hpp>
#include <gemmet/view.hpp>
#include <string_view>

#include "core/errors.hpp"
#include "plan/operand.hpp"

namespace gemmet::detail {

/// x must be f16, bf16, f32 or f64.
void check_real(const Operand& x, std::string_view operation, std::string_view name = "x");
void check_dtype_of_out(const Operand& x, const Operand& out);
void check_shape_of_out(const Dims& x, const Dims& out);
/// All three.
void check_like_x(const Operand& x, const Operand& out, std::string_view operation);
/// A bias or a residual has out's dtype, if it is present.
void check_addend_dtype(const Operand& addend, std::string_view name, const Operand& out);
/// An operand has the input's dtype or that of its accumulator, if it is present.
void check_same_or_accumulator(const Operand& operand, std::string_view name, DType input,
                               std::string_view input_name);
/// Refuses a copy that would drop an imaginary part.
void check_conversion(DType x, std::string_view x_name, DType out, std::string_view out_name);
/// Refuses a number that would become 0 or an infinity in the accumulator of `dtype`.
void check_range(std::complex<double> number, DType dtype, std::string_view name);
/// The same for the activation's parameter.
void check_range(Activation activation, DType dtype);
/// An axis that may count from the end, counted from the start.
int checked_axis(int axis, const Dims& shape);

/// Gives an operand the shape of out, if it is present.
void broadcast_to_out(Operand& operand, std::string_view name, const Dims& out);
/// The same for one that has one value a channel.
void broadcast_channels(Operand& operand, std::string_view name, const Dims& out);

/// It has out's shape and dtype, if it is present.
void check_preactivation(const Operand& preactivation, const Operand& out);
/// Gives an operand leading dimensions of size 1, if it is present.
void raise_rank(Operand& operand, int rank);

/// dout has out's shape and dtype.
void check_dout(const Operand& dout, const Dims& shape, DType dtype);
/// A gradient that is present needs its operand, and has that one's shape and dtype. A parameter's
/// may be f32 beside 16 bits.
void check_gradient(const Operand& gradient, std::string_view name, const Operand& operand,
                    std::string_view operand_name);
void check_parameter_gradient(const Operand& gradient, std::string_view name,
                              const Operand& operand, std::string_view operand_name);

void check_device(Device actual, Device expected, std::string_view name);
/// Refuses an output that repeats an element.
void check_writable(const Layout& out, std::string_view name);
/// Refuses an input that shares an element with an output.
void check_apart(const void* input, const Layout& input_layout, std::string_view input_name,
                 const ConstView& out, std::string_view out_name);

}  // namespace gemmet::detail

#include "ops/checks.hpp"

#include "core/dtypes.hpp"
#include "core/overlap.hpp"
#include "core/strides.hpp"

namespace gemmet::detail {

void broadcast_to_out(Operand& operand, std::string_view name, const Dims& out) {
  if (!operand) return;
  const auto strides = broadcast_strides(operand.shape, operand.strides, out);
  if (!strides) {
    refuse(name, "shape {} does not broadcast to out's {}", to_string(operand.shape),
           to_string(out));
  }
  operand.shape = out;
  operand.strides = *strides;
}

void broadcast_channels(Operand& operand, std::string_view name, const Dims& out) {
  if (!operand) return;
  if (operand.shape != Dims{out[1]}) {
    refuse(name, "needs shape ({}), one value a channel, not {}", out[1], to_string(operand.shape));
  }
  const std::int64_t stride = operand.strides[0];
  operand.shape = out;
  operand.strides = filled(out.size(), 0);
  operand.strides[1] = stride;
}

void check_real(const Operand& x, std::string_view operation, std::string_view name) {
  if (!is_floating(x.dtype) || is_complex(x.dtype)) {
    throw Unsupported(fmt::format("{}: {} takes no {}", name, operation, to_string(x.dtype)));
  }
}

void check_dtype_of_out(const Operand& x, const Operand& out) {
  if (out.dtype != x.dtype) {
    refuse("out", "is {}, but x is {}", to_string(out.dtype), to_string(x.dtype));
  }
}

void check_addend_dtype(const Operand& addend, std::string_view name, const Operand& out) {
  if (addend && addend.dtype != out.dtype) {
    refuse(name, "is {}, but out is {}", to_string(addend.dtype), to_string(out.dtype));
  }
}

void check_same_or_accumulator(const Operand& operand, std::string_view name, DType input,
                               std::string_view input_name) {
  if (operand && operand.dtype != input && operand.dtype != accumulator_of(input)) {
    refuse(name, "is {}, but {} of {} takes {}{}", to_string(operand.dtype), input_name,
           to_string(input), to_string(input), is_16_bit_float(input) ? " or f32" : "");
  }
}

void check_shape_of_out(const Dims& x, const Dims& out) {
  if (out != x) refuse("out", "has shape {}, but x has {}", to_string(out), to_string(x));
}

void check_like_x(const Operand& x, const Operand& out, std::string_view operation) {
  check_real(x, operation);
  check_dtype_of_out(x, out);
  check_shape_of_out(x.shape, out.shape);
}

void check_conversion(DType x, std::string_view x_name, DType out, std::string_view out_name) {
  if (is_complex(x) && !is_complex(out)) {
    refuse(out_name,
           "is {}, which would drop the imaginary part of {}; copy a view of the real part",
           to_string(out), x_name);
  }
}

void check_range(std::complex<double> number, DType dtype, std::string_view name) {
  if (real_part_of(dtype) == DType::f64) return;
  const std::complex<float> narrow{number};
  const auto overflows = [](double part, float rounded) {
    return std::isinf(rounded) && !std::isinf(part);
  };
  // One part of a complex number may vanish beside the other, as any rounding error does.
  if (overflows(number.real(), narrow.real()) || overflows(number.imag(), narrow.imag()) ||
      (narrow == 0.0F && number != 0.0)) {
    refuse(name, "{} is outside the range of f32, in which {} is computed",
           std::abs(number.real()) >= std::abs(number.imag()) ? number.real() : number.imag(),
           to_string(dtype));
  }
}

void check_range(Activation activation, DType dtype) {
  // A ceiling is only compared with, so its rounding is that of the result.
  if (activation.kind() == ActivationKind::clipped_relu) return;
  check_range(activation.parameter(), dtype, "activation");
}

int checked_axis(int axis, const Dims& shape) {
  if (axis < -shape.size() || axis >= shape.size()) {
    refuse("axis", "{} is no dimension of x {}", axis, to_string(shape));
  }
  return axis < 0 ? axis + shape.size() : axis;
}

void check_preactivation(const Operand& preactivation, const Operand& out) {
  check_addend_dtype(preactivation, "preactivation", out);
  if (preactivation && preactivation.shape != out.shape) {
    refuse("preactivation", "has shape {}, but out has {}", to_string(preactivation.shape),
           to_string(out.shape));
  }
}

void raise_rank(Operand& operand, int rank) {
  while (operand && operand.rank() < rank) unsqueeze(operand, 0);
}

void check_dout(const Operand& dout, const Dims& shape, DType dtype) {
  if (dout.dtype != dtype) {
    refuse("dout", "is {}, but out is {}", to_string(dout.dtype), to_string(dtype));
  }
  if (dout.shape != shape) {
    refuse("dout", "has shape {}, but out has {}", to_string(dout.shape), to_string(shape));
  }
}

void check_gradient(const Operand& gradient, std::string_view name, const Operand& operand,
                    std::string_view operand_name) {
  if (!gradient) return;
  if (!operand) refuse(name, "is asked for, but there is no {}", operand_name);
  if (gradient.dtype != operand.dtype) {
    refuse(name, "is {}, but {} is {}", to_string(gradient.dtype), operand_name,
           to_string(operand.dtype));
  }
  if (gradient.shape != operand.shape) {
    refuse(name, "has shape {}, but {} has {}", to_string(gradient.shape), operand_name,
           to_string(operand.shape));
  }
}

void check_parameter_gradient(const Operand& gradient, std::string_view name,
                              const Operand& operand, std::string_view operand_name) {
  Operand like = operand;
  if (operand && gradient.dtype == accumulator_of(operand.dtype)) like.dtype = gradient.dtype;
  check_gradient(gradient, name, like, operand_name);
}

void check_device(Device actual, Device expected, std::string_view name) {
  if (actual != expected) {
    refuse(name, "is on {}, but the Context is on {}", to_string(actual), to_string(expected));
  }
}

void check_writable(const Layout& out, std::string_view name) {
  const Overlap overlap = overlap_within(out);
  if (overlap == Overlap::no) return;
  refuse(name, "shape {} with strides {} {} an element", to_string(out.shape()),
         to_string(out.strides()), overlap == Overlap::yes ? "repeats" : "may repeat");
}

void check_apart(const void* input, const Layout& input_layout, std::string_view input_name,
                 const ConstView& out, std::string_view out_name) {
  const Overlap overlap = overlap_between(input, input_layout, out.data(), out.layout());
  if (overlap == Overlap::no) return;
  refuse(out_name, "{} {}", overlap == Overlap::yes ? "overlaps" : "may overlap", input_name);
}

}  // namespace gemmet::detail

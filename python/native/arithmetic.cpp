#include <cmath>
#include <cstring>
#include <gemmet/backward/elementwise.hpp>

#include "entries.hpp"

namespace gemmet::python {
namespace {

using Binary = decltype(&add);
using BinaryBackward = decltype(&add_backward);
using Unary = void (*)(Context&, const ConstView&, const View&);
using UnaryBackward = decltype(&exp_backward);

/// Newer NumPy gives its scalars DLPack, so that they pass for arrays on the host.
bool is_numpy_scalar(Given value) {
  const auto bases = nb::borrow<nb::tuple>(Py_TYPE(value.ptr())->tp_mro);
  for (const nb::handle base : bases) {
    const char* const name = reinterpret_cast<PyTypeObject*>(base.ptr())->tp_name;
    if (std::strcmp(name, "numpy.generic") == 0) return true;
  }
  return false;
}

std::optional<ConstView> input_if_array(Call& call, Given value, std::string_view name) {
  if (is_array(value) && !is_numpy_scalar(value)) return call.input(value, name);
  // A masked array has the number protocol, and is a sequence as well.
  if (PyNumber_Check(value.ptr()) == 0 ||
      (PySequence_Check(value.ptr()) != 0 && !is_numpy_scalar(value))) {
    refuse(name, "must be a NumPy, PyTorch or CuPy array, or a number, not " + class_name(value));
  }
  return std::nullopt;
}

/// Whether a wider number, such as a long double or a Decimal, would become 0 or infinity.
bool is_outside_f64(Given value) {
  const Py_complex number = PyComplex_AsCComplex(value.ptr());
  const bool overflows = PyErr_ExceptionMatches(PyExc_OverflowError) != 0;
  PyErr_Clear();
  const double rounded = std::max(std::abs(number.real), std::abs(number.imag));
  if (rounded != 0 && !std::isinf(rounded)) return overflows;
  try {
    const nb::object size = checked(PyNumber_Absolute(value.ptr()));
    return size > nb::int_(0) && size < nb::float_(HUGE_VAL);
  } catch (const nb::python_error&) {
    return false;  // It has no order, and is left to the conversion.
  }
}

/// An integer that fits 64 bits does not pass through a double. `dtype` is the other operand's.
ArrayOrNumber number_of(Given value, std::string_view name, DType dtype) {
  if (PyFloat_CheckExact(value.ptr())) return complex_of(value, name);  // It is an f64 already.
  if (PyIndex_Check(value.ptr()) != 0) {
    if (dtype == DType::i64 || dtype == DType::i32) return integer_of(value, name);
    const std::int64_t integer = PyLong_AsLongLong(value.ptr());
    if (PyErr_Occurred() == nullptr) return integer;
    PyErr_Clear();
  }
  if (is_outside_f64(value)) refuse(name, "is outside the range of f64");
  return complex_of(value, name);
}

nb::object run_binary(Call& call, Binary operation, BinaryBackward backward, Given a, Given b,
                      Given out) {
  const std::optional<ConstView> a_array = input_if_array(call, a, "a");
  const std::optional<ConstView> b_array = input_if_array(call, b, "b");
  if (!a_array && !b_array) refuse("b", "must be an array, as a is a number");
  const ConstView& first = a_array ? *a_array : *b_array;
  const ConstView& last = b_array ? *b_array : *a_array;
  const ArrayOrNumber left = a_array ? *a_array : number_of(a, "a", first.dtype());
  const ArrayOrNumber right = b_array ? *b_array : number_of(b, "b", first.dtype());
  if (call.is_backward()) {
    const ConstView dout = call.dout();
    const BinaryGradients gradients{call.gradient("da"), call.gradient("db")};
    return call.run([&](Context& ctx) { backward(ctx, left, right, dout, gradients); });
  }
  // As in PyTorch, a broadcast operand has no say in the memory format.
  const ConstView& larger = std::pair{last.rank(), last.layout().element_count()} >
                                    std::pair{first.rank(), first.layout().element_count()}
                                ? last
                                : first;
  const View result = call.result(out, [&] { return broadcast_shape(first.shape(), last.shape()); },
                                  {.format = &larger});
  return call.run([&](Context& ctx) { operation(ctx, left, right, result); });
}

template <Binary Operation, BinaryBackward Backward>
nb::object binary(Call& call, Given a, Given b, Given out) {
  return run_binary(call, Operation, Backward, a, b, out);
}

template <Unary Operation, UnaryBackward Backward>
nb::object unary(Call& call, Given x, Given out) {
  const ConstView input = call.input(x, "x");
  if (call.is_backward()) {
    const ConstView dout = call.dout();
    const View dx = call.dx();
    return call.run([&](Context& ctx) { Backward(ctx, input, dout, dx); });
  }
  const View result = call.result(out, [&] { return input.shape(); }, {.format = &input});
  return call.run([&](Context& ctx) { Operation(ctx, input, result); });
}

nb::object broadcast_tuple(Given a, Given b) {
  const Dims left = shape_in(a, "a");
  return tuple_of(broadcast_shape(left, shape_in(b, "b")));
}

}  // namespace

void define_arithmetic(nb::module_& module) {
  define(module, "add", binary<gemmet::add, add_backward>, Role::differentiable);
  define(module, "subtract", binary<gemmet::subtract, subtract_backward>, Role::differentiable);
  define(module, "multiply", binary<gemmet::multiply, multiply_backward>, Role::differentiable);
  define(module, "divide", binary<gemmet::divide, divide_backward>, Role::differentiable);
  define(module, "maximum", binary<gemmet::maximum, maximum_backward>, Role::differentiable);
  define(module, "minimum", binary<gemmet::minimum, minimum_backward>, Role::differentiable);
  define(module, "exp", unary<gemmet::exp, exp_backward>, Role::differentiable);
  define(module, "log", unary<gemmet::log, log_backward>, Role::differentiable);
  define(module, "sqrt", unary<gemmet::sqrt, sqrt_backward>, Role::differentiable);
  define(module, "rsqrt", unary<gemmet::rsqrt, rsqrt_backward>, Role::differentiable);
  define(module, "broadcast_shape", broadcast_tuple);
}

}  // namespace gemmet::python

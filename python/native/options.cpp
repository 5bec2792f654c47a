#include "options.hpp"

#include <algorithm>
#include <utility>

namespace gemmet::python {
namespace {

/// Drops any error that Python's own conversion has raised.
[[noreturn]] void refuse_value(Given value, std::string_view name, const std::string& wanted) {
  PyErr_Clear();
  constexpr std::size_t longest = 60;
  const std::string shown = nb::repr(value).c_str();
  refuse(name,
         "must be " + wanted + ", not " + (shown.size() <= longest ? shown : class_name(value)));
}

/// Empty if it is not a string.
std::string_view text_of(Given value) {
  Py_ssize_t size = 0;
  const char* const text =
      PyUnicode_Check(value.ptr()) ? PyUnicode_AsUTF8AndSize(value.ptr(), &size) : nullptr;
  if (text == nullptr) PyErr_Clear();
  return text == nullptr ? "" : std::string_view{text, static_cast<std::size_t>(size)};
}

/// The items of a sequence other than a string, or else the value alone.
nb::tuple items_of(Given value, std::string_view name) {
  const bool may_have_items = PySequence_Check(value.ptr()) != 0 && !PyUnicode_Check(value.ptr());
  const Py_ssize_t count = may_have_items ? PySequence_Size(value.ptr()) : -1;
  if (count < 0) {
    PyErr_Clear();
    return nb::make_tuple(value);
  }
  if (count > max_rank) refuse(name, "has " + std::to_string(count) + " numbers, too many");
  return nb::borrow<nb::tuple>(checked(PySequence_Tuple(value.ptr())));
}

}  // namespace

std::int64_t integer_of(Given value, std::string_view name) {
  const std::int64_t number = PyLong_AsLongLong(value.ptr());
  if (number == -1 && PyErr_Occurred() != nullptr) refuse_value(value, name, "a 64-bit integer");
  return number;
}

int axis_of(Given value) {
  const std::int64_t axis = integer_of(value, "axis");
  if (!std::in_range<int>(axis)) refuse_value(value, "axis", "a dimension of x");
  return static_cast<int>(axis);
}

double real_of(Given value, std::string_view name) {
  const double number = PyFloat_AsDouble(value.ptr());
  if (number == -1 && PyErr_Occurred() != nullptr) refuse_value(value, name, "a real number");
  return number;
}

std::complex<double> complex_of(Given value, std::string_view name) {
  // Python would first search these two for a __complex__.
  if (PyLong_CheckExact(value.ptr()) || PyFloat_CheckExact(value.ptr())) {
    return real_of(value, name);
  }
  const Py_complex number = PyComplex_AsCComplex(value.ptr());
  if (number.real == -1 && PyErr_Occurred() != nullptr) refuse_value(value, name, "a number");
  return {number.real, number.imag};
}

bool flag_of(Given value, std::string_view name) {
  const int truth = PyNumber_Check(value.ptr()) != 0 ? PyObject_IsTrue(value.ptr()) : -1;
  if (truth < 0) refuse_value(value, name, "True or False");
  return truth != 0;
}

void* address_in(Given integer) {
  void* const address = PyLong_AsVoidPtr(integer.ptr());
  if (address == nullptr && PyErr_Occurred() != nullptr) throw nb::python_error();
  return address;
}

Dims sizes_of(Given value, std::string_view name) {
  if (PyLong_CheckExact(value.ptr())) return integer_of(value, name);
  Dims sizes;
  for (const Given item : items_of(value, name)) sizes.push_back(integer_of(item, name));
  return sizes;
}

Dims shape_in(Given value, std::string_view name) {
  if (nb::getattr(value, "ndim", nb::int_(0)) > nb::int_(1)) {
    refuse(name, "must be a shape, not an array: pass its .shape");
  }
  return sizes_of(value, name);
}

Dims pool_stride_of(Given value) { return value.is_none() ? Dims{} : sizes_of(value, "stride"); }

Padding padding_of(Given value) {
  constexpr std::string_view name = "padding";
  if (PyLong_CheckExact(value.ptr())) return integer_of(value, name);
  if (PyUnicode_Check(value.ptr())) {
    return index_of(value, name, {"same", "valid"}) == 0 ? Padding::same() : Padding{0};
  }
  Dims before;
  Dims after;
  for (const Given item : items_of(value, name)) {
    if (PyUnicode_Check(item.ptr())) {
      refuse_value(value, name, "numbers, or one word for all dimensions");
    }
    const Dims sides = sizes_of(item, name);
    if (sides.empty() || sides.size() > 2) {
      refuse_value(item, name, "numbers or (before, after) pairs");
    }
    before.push_back(sides[0]);
    after.push_back(sides[sides.size() - 1]);
  }
  return Padding::before_after(before, after);
}

Activation activation_of(Given value) {
  constexpr std::string_view name = "activation";
  if (value.is_none()) return Activation::identity();
  const bool is_pair = PyTuple_Check(value.ptr()) && PyTuple_GET_SIZE(value.ptr()) == 2;
  const std::string_view word = text_of(is_pair ? Given{PyTuple_GET_ITEM(value.ptr(), 0)} : value);
  if (word.empty()) refuse_value(value, name, "a name, or a name and a number");
  const Activation plain = Activation::parse(word);
  if (!is_pair) return plain;
  if (word == "silu") refuse(name, "silu has no parameter; swish has");
  const double parameter = real_of(PyTuple_GET_ITEM(value.ptr(), 1), name);
  switch (plain.kind()) {
    case ActivationKind::clipped_relu: return Activation::clipped_relu(parameter);
    case ActivationKind::elu: return Activation::elu(parameter);
    case ActivationKind::swish: return Activation::swish(parameter);
    case ActivationKind::leaky_relu: return Activation::leaky_relu(parameter);
    default: refuse(name, std::string{word} + " has no parameter");
  }
}

LossReduction loss_reduction_of(Given value) {
  return choice_of<LossReduction>(value, "reduction", {"mean", "sum", "none"});
}

int index_of(Given value, std::string_view name, std::initializer_list<std::string_view> words) {
  const auto* const found = std::ranges::find(words, text_of(value));
  if (found != words.end()) return static_cast<int>(found - words.begin());
  std::string wanted;
  for (const std::string_view word : words) {
    wanted += (wanted.empty() ? "'" : " or '") + std::string{word} + "'";
  }
  refuse_value(value, name, wanted);
}

}  // namespace gemmet::python

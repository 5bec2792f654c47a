#pragma once

#include <nanobind/nanobind.h>

#include <gemmet/gemmet.hpp>
#include <string>
#include <string_view>

namespace gemmet::python {

namespace nb = nanobind;

/// An argument as Python passed it. Each is checked by hand, so that a refusal can name it.
using Given = nb::handle;

[[noreturn]] inline void refuse(std::string_view argument, const std::string& message) {
  throw InvalidArgument(std::string{argument} + ": " + message);
}

inline std::string class_name(Given value) { return Py_TYPE(value.ptr())->tp_name; }

/// Takes over the result of a call to Python's C API.
inline nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

/// Defines a function whose arguments all come by position, and may be None.
template <class Result, class... Arguments>
void define(nb::module_& module, const char* name, Result (*function)(Arguments...)) {
  module.def(name, function, (static_cast<void>(sizeof(Arguments)), nb::arg().none())...);
}

void define_products(nb::module_& module);
void define_layers(nb::module_& module);
void define_blas(nb::module_& module);

}  // namespace gemmet::python

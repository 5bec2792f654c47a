#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

#include <gemmet/gemmet.hpp>
#include <string>
#include <string_view>

namespace gemmet::python {

namespace nb = nanobind;

/// An argument as Python passed it. Each is converted here, so that an error can name it.
using Given = nb::handle;

[[noreturn]] inline void refuse(std::string_view argument, const std::string& message) {
  throw InvalidArgument(std::string{argument} + ": " + message);
}

inline std::string class_name(Given value) { return Py_TYPE(value.ptr())->tp_name; }

/// Steals the new reference that Python's C API returned, or throws its error.
inline nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

/// Before 3.14, Python ends a daemon thread that wants the GIL during shutdown by unwinding it, and
/// that would abort the process from a destructor or from nanobind. Such a thread sleeps instead.
template <class Work>
auto outliving_python(const Work& work) try {
  return work();
} catch (const abi::__forced_unwind&) {
  for (;;) pause();
}

inline nb::object tuple_of(const Dims& dims) {
  nb::object tuple = checked(PyTuple_New(dims.size()));
  for (int dim = 0; dim < dims.size(); ++dim) {
    PyTuple_SET_ITEM(tuple.ptr(), dim, checked(PyLong_FromLongLong(dims[dim])).release().ptr());
  }
  return tuple;
}

void define_products(nb::module_& module);
void define_packed(nb::module_& module);
void define_layers(nb::module_& module);
void define_pooling(nb::module_& module);
void define_norms(nb::module_& module);
void define_blas(nb::module_& module);
void define_arithmetic(nb::module_& module);
void define_attention(nb::module_& module);
void define_experts(nb::module_& module);
void define_indexing(nb::module_& module);
void define_reductions(nb::module_& module);
void define_shapes(nb::module_& module);
void define_signature(nb::module_& module);

}  // namespace gemmet::python

#include "entries.hpp"

#include <algorithm>

#include "diversion.hpp"

namespace gemmet::python {
namespace {

/// It lives as long as the process.
struct Entry {
  const char* name;
  Body body;
  /// Its Operator in _torch/operators.py, from the first call that is diverted.
  nb::handle torch_operator;
  std::size_t skips_autocast = max_arguments;
};

const char* class_for(ErrorCode code) {
  switch (code) {
    case ErrorCode::invalid_argument: return "InvalidArgument";
    case ErrorCode::unsupported: return "Unsupported";
    case ErrorCode::unavailable: return "Unavailable";
    case ErrorCode::out_of_memory: return "OutOfMemory";
    case ErrorCode::vendor_failure: return "VendorError";
  }
  return "Error";
}

nb::object run(const Entry& entry, Call& call, Arguments given) {
  if (given.size() > max_arguments) refuse(entry.name, "was given too many arguments");
  std::array<Given, max_arguments> arguments;
  arguments.fill(Py_None);
  std::ranges::copy(given, arguments.begin());
  return entry.body(call, arguments.data());
}

nb::object run_plain(Entry& entry, Arguments given) {
  Call call;
  return run(entry, call, given);
}

nb::object run_shape(Entry& entry, Arguments given) {
  if (!has_symbols(given)) return run_plain(entry, given);
  const nb::object formula = nb::module_::import_("gemmet._torch.shapes").attr(entry.name);
  return checked(PyObject_Vectorcall(formula.ptr(), given.data(), given.size(), nullptr));
}

nb::object run_or_divert(Entry& entry, Arguments given) {
  const std::size_t slot = entry.skips_autocast;
  const Diversion diversion = diversion_of(given, slot >= given.size() || given[slot] == Py_None);
  if (!diversion.any()) return run_plain(entry, given);
  if (!entry.torch_operator) {
    const nb::object all = nb::module_::import_("gemmet._torch.operators").attr("OPERATORS");
    entry.torch_operator = nb::object{all[entry.name]}.release();
  }
  nb::list arguments;
  for (const Given argument : given) arguments.append(argument);
  nb::object result = entry.torch_operator(arguments, diversion.is_unusual, diversion.is_autocast,
                                           diversion.needs_grad);
  return result.is(Py_NotImplemented) ? run_plain(entry, given) : result;
}

nb::object run_kernel(Entry& entry, Arguments given) {
  Call call{Call::Kernel{}};
  run(entry, call, given);
  return call.written();
}

nb::object run_backward(Entry& entry, Arguments given) {
  if (given.empty() || !PyDict_Check(given[0])) refuse("gradients", "must be a dict");
  Call call{Call::Backward{given[0]}};
  return run(entry, call, given.subspan(1));
}

template <nb::object (*Run)(Entry&, Arguments)>
PyObject* enter(PyObject* self, PyObject* const* given, Py_ssize_t count) {
  Entry& entry = *static_cast<Entry*>(PyCapsule_GetPointer(self, nullptr));
  try {
    return outliving_python([&] { return Run(entry, {given, static_cast<std::size_t>(count)}); })
        .release()
        .ptr();
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const Error& error) {
    set_error(error);
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_Format(PyExc_RuntimeError, "%s", error.what());
  }
  return nullptr;
}

template <nb::object (*Run)(Entry&, Arguments)>
void add_builtin(const nb::module_& module, Entry& entry) {
  // The cast through a plain function is how CPython's own modules give a METH_FASTCALL.
  const auto function = reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(enter<Run>));
  auto* const definition = new PyMethodDef{entry.name, function, METH_FASTCALL, nullptr};
  const nb::object self = checked(PyCapsule_New(&entry, nullptr, nullptr));
  const nb::object owner = module.attr("__name__");
  module.attr(entry.name) = checked(PyCFunction_NewEx(definition, self.ptr(), owner.ptr()));
}

}  // namespace

void define_entries(nb::module_& module, const char* name, Role role, Body body) {
  Entry& entry = *new Entry{name, std::move(body), {}};
  if (role == Role::shape) return add_builtin<run_shape>(module, entry);
  add_builtin<run_or_divert>(module, entry);
  add_builtin<run_kernel>(module.def_submodule("kernels"), entry);
  if (role == Role::differentiable) {
    add_builtin<run_backward>(module.def_submodule("backward"), entry);
  }
}

void skip_autocast_beside(Given function, std::size_t slot) {
  const nb::object self = function.attr("__self__");
  auto* const entry = static_cast<Entry*>(PyCapsule_GetPointer(self.ptr(), nullptr));
  if (entry == nullptr) throw nb::python_error();
  entry->skips_autocast = slot;
}

void set_error(const Error& error) {
  const nb::object kind = nb::module_::import_("gemmet._errors").attr(class_for(error.code()));
  // Unlike PyErr_SetString, this takes a path that is not UTF-8.
  PyErr_Format(kind.ptr(), "%s", error.what());
}

}  // namespace gemmet::python

#include "contexts.hpp"

namespace gemmet::python {
namespace {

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

void translate(const std::exception_ptr& thrown, void* errors_module) try {
  std::rethrow_exception(thrown);
} catch (const Error& error) {
  const nb::object kind =
      nb::getattr(static_cast<PyObject*>(errors_module), class_for(error.code()));
  // Unlike PyErr_SetString, this takes a path that is not UTF-8.
  PyErr_Format(kind.ptr(), "%s", error.what());
}

nb::list device_names() {
  nb::module_::import_("gemmet._rocm_wheels").attr("load")();
  nb::list names;
  for (const Device device : devices()) names.append(nb::str(to_string(device).c_str()));
  return names;
}

}  // namespace
}  // namespace gemmet::python

NB_MODULE(_native, module) {  // NOLINT(performance-unnecessary-value-param)
  using namespace gemmet::python;
  nb::register_exception_translator(translate,
                                    nb::module_::import_("gemmet._errors").release().ptr());
  module.attr("__version__") = GEMMET_VERSION;
  module.def("devices", device_names, "Return the devices that gemmet can use, best first.");
  module.def("release_memory", gemmet::python::release_memory,
             "Free the plans, handles and workspace that gemmet holds, on every device.\n\n"
             "Graphs stay valid. It may synchronise a GPU, so do not call it during a capture.");
  define_products(module);
  define_packed(module);
  define_layers(module);
  define_blas(module);
  define_arithmetic(module);
  define_attention(module);
  define_experts(module);
  define_indexing(module);
  define_reductions(module);
  define_shapes(module);
}

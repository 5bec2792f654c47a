#include "diversion.hpp"
#include "entries.hpp"
#include "runtime/capture_planning.hpp"

namespace gemmet::python {
namespace {

void translate(const std::exception_ptr& thrown, void* /*payload*/) try {
  std::rethrow_exception(thrown);
} catch (const Error& error) {
  set_error(error);
}

/// Whether a kernel may run on these with no dispatcher between.
bool is_usual(const nb::list& tensors) {
  const auto count = static_cast<std::size_t>(PyList_GET_SIZE(tensors.ptr()));
  return !diversion_of({PySequence_Fast_ITEMS(tensors.ptr()), count}, false).is_unusual;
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
  nb::register_exception_translator(translate);
  module.attr("__version__") = GEMMET_VERSION;
  module.def("devices", device_names, "Return the devices that gemmet can use, best first.");
  module.def("release_memory", gemmet::python::release_memory,
             "Free the plans, handles and workspace that gemmet holds, on every device.\n\n"
             "Graphs stay valid. It may synchronise a GPU, so do not call it during a capture.");
  module.def("is_usual", is_usual);
  module.def("plan_under_capture", [](bool may) { gemmet::detail::plans_under_capture() = may; });
  module.def("skip_autocast_beside", skip_autocast_beside);
  define_products(module);
  define_packed(module);
  define_layers(module);
  define_pooling(module);
  define_norms(module);
  define_blas(module);
  define_arithmetic(module);
  define_attention(module);
  define_experts(module);
  define_indexing(module);
  define_reductions(module);
  define_shapes(module);
  define_signature(module);
}
